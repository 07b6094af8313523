//! Checks a new payment with its dialect, its scheme and its backend, in that order. Nothing here
//! writes.

use farebox_kit::identity;
use farebox_plane::FindOrgRequest;
use farebox_wire::{
    shares::{self, Share},
    x402::Reason,
};
use sha2::{Digest, Sha256};

use super::Flow;
use crate::claim::{
    Claim, Frozen,
    error::FlowError,
    quote::Quote,
    request::{NewPayment, PaymentRequest, PresentedPayment, without_query},
    state::Progress,
    upto::Upto,
};

/// A valid payment.
pub struct Verified {
    /// It is not stored yet.
    pub claim: Claim,
    pub can_serve_first: bool,
    /// It says who the caller is, and cannot pay.
    pub only_identifies: bool,
    lacks_funds: bool,
}

impl Flow {
    pub(super) async fn verify(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        quote: &Quote,
    ) -> Result<Verified, FlowError> {
        let credential = payment.credential()?;
        let (scheme, network) = (self.ways.scheme(credential)?, credential.network());
        let backend = self.ways.backend(network).ok();
        let backend =
            backend.filter(|backend| backend.abilities().schemes.contains(&scheme.name()));
        if let Some(backend) = backend
            && quote.accepts.on(network).is_none()
        {
            // If it has no terms because it is down, the buyer must not be told to pay another way.
            backend.destination(&quote.payee, quote.is_maximum).await?;
        }
        let echo =
            self.ways.dialects.of(&request.carrier).check(request, quote, credential).await?;
        let identity = payment.identity()?;
        if backend.is_none() && !scheme.only_identifies() {
            return Err(FlowError::unknown_network());
        }
        let new = NewPayment { request, quote, credential, id: identity.id, echo };
        let mut found = scheme.authorize(&new).await?;
        if let Some(backend) = backend {
            if found.is_maximum != quote.is_maximum {
                return Err(FlowError::unknown_scheme());
            }
            backend.verify(&new, &mut found).await?;
        }

        let abilities = backend.map(|backend| backend.abilities()).unwrap_or_default();
        let upto = found.is_maximum.then(|| Upto {
            min_micros: abilities.min_charge.micros(),
            cuts: cuts(quote).filter(|_| abilities.can_split).collect(),
        });
        let now = self.now();
        let frozen = Frozen {
            id: identity.id,
            credential: identity.digest,
            fingerprint: payment.fingerprint,
            payer: found.payer,
            signer: found.signer,
            nonce: found.nonce,
            api_key_id: request.api_key_id().map(str::to_owned),
            payee: quote.payee.address.clone(),
            payee_org: quote.payee.org.clone(),
            amount: found.max_amount,
            network: network.to_owned(),
            backend: backend.map_or(scheme.name(), |backend| backend.name()).to_owned(),
            listing: request.listing.clone(),
            resource: without_query(&request.url).to_owned(),
            idempotency_key: payment.idempotency_key,
            key_turn: None,
            covered_by: None,
            shares: if abilities.can_split && upto.is_none() {
                shares(request, quote)
            } else {
                Vec::new()
            },
            upto,
            pass: None,
            bill: request.bill.as_ref().map(|bill| bill.record.clone()),
            quote: new.echo.quote.map(|nonce| Sha256::digest(nonce).into()),
            signs_receipt: quote.signs_receipts,
            created_ms: now.wall_ms,
            expires_ms: found.expires_ms,
            evidence: found.evidence,
        };
        Ok(Verified {
            claim: Claim { frozen: frozen.into(), progress: Progress::claimed(now) },
            can_serve_first: found.can_serve_first,
            only_identifies: scheme.only_identifies(),
            lacks_funds: found.lacks_funds,
        })
    }

    /// Turns away a sale that the operator, or the payer's own key, does not allow.
    pub(super) async fn check_parties(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
        claim: &Claim,
    ) -> Result<(), FlowError> {
        if quote.is_closed {
            return Err(FlowError::not_for_sale());
        }
        let caller = request.principal.as_ref();
        caller.map_or(Ok(()), identity::check_payer)?;
        let unchecked = claim.payer.as_ref().filter(|org| caller.is_none_or(|it| it.org != **org));
        let Some(org) = unchecked.cloned() else { return Ok(()) };
        match self.context.peers.iam.find_org(FindOrgRequest { org }).await?.suspended {
            true => Err(identity::suspended().into()),
            false => Ok(()),
        }
    }

    /// Turns away a payer who cannot pay, before that costs a write.
    pub(super) async fn check_funds(
        &self,
        request: &PaymentRequest,
        verified: &Verified,
        serves_first: bool,
    ) -> Result<(), FlowError> {
        let Verified { claim, lacks_funds, .. } = verified;
        if !lacks_funds && self.ways.backend(&claim.network)?.has_funds(claim, serves_first).await?
        {
            return Ok(());
        }
        let own = self.ways.dialects.of(&request.carrier).lacks_funds();
        Err(own.unwrap_or_else(|| FlowError::declined(claim, Reason::InsufficientFunds.as_str())))
    }
}

/// The fee and the splits. A top-up goes whole to the org that it is for.
fn shares(request: &PaymentRequest, quote: &Quote) -> Vec<Share> {
    match request.bill.as_ref().and_then(|bill| bill.beneficiary.clone()) {
        Some(org) => vec![Share { org, micros: quote.amount.micros(), fee: false }],
        None => shares::divide(quote.amount, cuts(quote)),
    }
}

fn cuts(quote: &Quote) -> impl Iterator<Item = (String, u32, bool)> {
    quote.cuts.iter().map(|cut| (cut.org.clone(), cut.basis_points, cut.fee))
}
