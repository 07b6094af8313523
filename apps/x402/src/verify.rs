//! Checks a new payment against the terms that we stated. Nothing here writes.

use farebox_plane::rail::Dialect;
use farebox_wire::x402::Reason;
use sha2::{Digest, Sha256};

use crate::{
    ask::{Ask, Presented, without_query},
    claim::{Claim, Frozen},
    dialect::{Credential, x402},
    flow::Flow,
    quote::Quote,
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
        let proved = match &payment.credential {
            Credential::X402(envelope, transfer) => {
                self.verify_x402(ask, envelope, x402::transfer(envelope, transfer)?, quote).await
            }
            Credential::PaymentAuth(Ok(credential)) => {
                Box::pin(self.verify_charge(ask, credential, quote)).await
            }
            Credential::PaymentAuth(Err(problem)) => Err((*problem).into()),
            Credential::Intent(token) => Box::pin(self.verify_intent(ask, token, quote)).await,
            Credential::Crawler(credential) => {
                Box::pin(self.verify_crawler(ask, credential, quote)).await
            }
        }?;
        let (proof, network, now) = (payment.proof()?, payment.credential.network(), self.now());
        let frozen = Frozen {
            id: proof.id,
            credential: proof.digest,
            fingerprint: payment.fingerprint,
            payer: proved.payer,
            signer: proved.signer,
            nonce: proved.nonce,
            api_key_id: ask.api_key_id().map(str::to_owned),
            payee: quote.payee.address.clone(),
            payee_org: quote.payee.org.clone(),
            amount: quote.amount,
            network: network.to_owned(),
            backend: self.backend(network)?.name().to_owned(),
            listing: ask.listing.clone(),
            resource: without_query(&ask.url).to_owned(),
            idempotency_key: payment.idempotency_key,
            key_turn: None,
            covered_by: None,
            shares: quote.shares(ask, network),
            bill: ask.bill.as_ref().map(|bill| bill.record.clone()),
            quote: proved.quote.map(|nonce| Sha256::digest(nonce).into()),
            created_ms: now.wall_ms,
            expires_ms: proved.expires_ms,
            evidence: proved.evidence,
        };
        Ok((Claim { frozen: frozen.into(), progress: Progress::claimed(now) }, proved.short))
    }

    /// Turns away a payer who cannot pay, before that costs a write.
    pub async fn check_funds(&self, ask: &Ask, claim: &Claim, short: bool) -> Result<(), Stop> {
        match !short && self.backend(&claim.network)?.has_funds(claim).await? {
            true => Ok(()),
            false if ask.dialect == Dialect::CrawlerSignature => Err(Stop::refused(
                403,
                "PaymentFailed",
                "the crawler's balance does not cover the price",
            )),
            false => Err(Stop::declined(claim, Reason::InsufficientFunds.as_str())),
        }
    }
}
