//! Checks a new payment against the terms that we stated. Nothing here writes.

use farebox_wire::x402::{PaymentPayload, Reason, Requirements};

use crate::{
    ask::{Ask, Presented, without_query},
    backend::Offered,
    claim::{Claim, Frozen},
    flow::Flow,
    quote::{EXTENSIONS, Quote},
    state::Progress,
    stop::Stop,
};

impl Flow {
    /// The claim that a valid payment would make, and whether its payer is known to lack the funds.
    pub async fn verify(
        &self,
        ask: &Ask,
        payment: &Presented,
        quote: &Quote,
    ) -> Result<(Claim, bool), Stop> {
        let (proof, now) = (payment.proof()?, self.now());
        let network = &payment.envelope.accepted.network;
        if let Ok(backend) = self.backend(network)
            && !quote.accepts.iter().any(|terms| terms.network == *network)
        {
            // If it is missing because it is down, the buyer must not be told to pay another way.
            backend.terms(quote.amount, &quote.payee).await?;
        }
        let terms = chosen_terms(&payment.envelope, quote)?;
        let transfer = &proof.transfer;
        transfer.check_terms(terms)?;
        transfer.check_time(now.wall_ms.max(0) as u64 / 1000, 0)?;
        let (signer, signed_by_key) = (transfer.payer(), transfer.is_signed_by_key(terms));
        let (backend, envelope, caller) =
            (self.backend(&terms.network)?, &payment.envelope, ask.principal.as_ref());
        let verified = backend
            .verify(Offered { envelope, transfer, terms, signer: &signer, signed_by_key, caller })
            .await?;
        let frozen = Frozen {
            id: proof.id,
            credential: proof.digest,
            fingerprint: payment.fingerprint,
            payer: verified.payer,
            signer,
            nonce: transfer.nonce(),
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
            expires_ms: transfer.expires_ms(now.wall_ms),
            evidence: verified.evidence,
        };
        Ok((Claim { frozen: frozen.into(), progress: Progress::claimed(now) }, verified.short))
    }

    /// Turns away a payer who cannot pay, before that costs a write.
    pub async fn check_funds(&self, claim: &Claim, short: bool) -> Result<(), Stop> {
        match !short && self.backend(&claim.network)?.has_funds(claim).await? {
            true => Ok(()),
            false => Err(Stop::declined(claim, Reason::InsufficientFunds.as_str())),
        }
    }
}

/// Our own copy of the entry that the client echoed.
fn chosen_terms<'a>(payment: &PaymentPayload, stated: &'a Quote) -> Result<&'a Requirements, Stop> {
    let terms = stated.accepts.iter().find(|terms| terms.network == payment.accepted.network);
    let terms = terms
        .ok_or_else(|| Stop::invalid(Reason::InvalidNetwork, "this network is not offered"))?;
    if !terms.is_echoed_by(&payment.accepted) {
        return Err(Stop::invalid(
            Reason::InvalidRequirements,
            "`accepted` differs from the current terms",
        ));
    }
    if !payment.echoes(&stated.resource, &EXTENSIONS) {
        return Err(Stop::invalid(
            Reason::InvalidRequirements,
            "`resource` or `extensions` differs from the challenge",
        ));
    }
    Ok(terms)
}
