//! Checks a new payment against the terms that we stated. Nothing here writes.

use farebox_wire::{
    Address, U256,
    eip3009::{self, SignedTransfer},
    x402::{PaymentPayload, PaymentRequired, Reason, Requirements},
};

use crate::{
    ask::{Ask, Presented, without_query},
    claim::Claim,
    flow::Flow,
    quote::Quote,
    state::Progress,
    stop::Stop,
};

impl Flow {
    /// The claim that a valid payment would make.
    pub async fn verify(
        &self,
        ask: &Ask,
        payment: &Presented,
        quote: &Quote,
    ) -> Result<Claim, Stop> {
        let (proof, now) = (payment.proof()?, self.now());
        let terms = chosen_terms(&payment.envelope, &quote.required)?;
        check_transfer(&proof.transfer, terms, now.wall_ms.max(0) as u64 / 1000)?;
        let signer = proof.transfer.authorization.from.to_string();
        let backend = self.backend(&terms.network)?;
        Ok(Claim {
            id: proof.id,
            credential: proof.digest,
            fingerprint: payment.fingerprint,
            payer: backend.payer(&signer, ask.principal.as_ref()).await?,
            signer,
            nonce: proof.transfer.authorization.nonce.to_string(),
            api_key_id: ask.api_key_id().map(str::to_owned),
            payee: quote.payee.address.clone(),
            payee_org: quote.payee.org.clone(),
            amount: quote.amount,
            network: terms.network.clone(),
            backend: backend.name().to_owned(),
            listing: ask.listing.clone(),
            resource: without_query(&ask.url).to_owned(),
            idempotency_key: payment.idempotency_key,
            key_turn: None,
            covered_by: None,
            created_ms: now.wall_ms,
            progress: Progress::claimed(now),
        })
    }

    /// Turns away a payer who cannot pay, before that costs a write.
    pub async fn check_funds(&self, claim: &Claim) -> Result<(), Stop> {
        match self.backend(&claim.network)?.has_funds(claim).await? {
            true => Ok(()),
            false => Err(Stop::declined(claim, Reason::InsufficientFunds.as_str())),
        }
    }
}

/// Our own copy of the entry that the client echoed.
fn chosen_terms<'a>(
    payment: &PaymentPayload,
    stated: &'a PaymentRequired,
) -> Result<&'a Requirements, Stop> {
    let terms = stated.accepts.iter().find(|terms| terms.network == payment.accepted.network);
    let terms = terms
        .ok_or_else(|| Stop::invalid(Reason::InvalidNetwork, "this network is not offered"))?;
    if !terms.is_echoed_by(&payment.accepted) {
        return Err(Stop::invalid(
            Reason::InvalidRequirements,
            "`accepted` differs from the current terms",
        ));
    }
    if !payment.echoes(stated) {
        return Err(Stop::invalid(
            Reason::InvalidRequirements,
            "`resource` or `extensions` differs from the challenge",
        ));
    }
    Ok(terms)
}

fn check_transfer(
    transfer: &SignedTransfer,
    terms: &Requirements,
    now_secs: u64,
) -> Result<(), Stop> {
    let require = |holds: bool, reason, message| {
        holds.then_some(()).ok_or_else(|| Stop::invalid(reason, message))
    };
    let (signed, now) = (&transfer.authorization, U256::from(now_secs));
    require(
        terms.pay_to.parse::<Address>() == Ok(signed.to),
        Reason::RecipientMismatch,
        "`to` is not the payee",
    )?;
    require(
        terms.amount.parse::<U256>() == Ok(signed.value),
        Reason::ValueMismatch,
        "`value` is not the price",
    )?;
    require(signed.validAfter <= now, Reason::NotYetValid, "the authorization is not valid yet")?;
    require(now < signed.validBefore, Reason::Expired, "the authorization has expired")?;
    let signer = eip3009::domain(terms).and_then(|domain| transfer.recover(&domain));
    require(signer == Some(signed.from), Reason::BadSignature, "`from` did not sign these terms")
}
