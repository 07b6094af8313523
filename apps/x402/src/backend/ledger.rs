//! Pays from one org's balance to another's, on the built-in ledger.
//!
//! The store moves this money as it writes the claim, so there is nothing here to send.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_kit::{ApiError, Clock, Context};
use farebox_plane::{AssetReply, Empty, FindLinkRequest, Ledger, Unavailable, Wallet, Wallets};
use farebox_wire::{
    AUTO_PAY, Address, CRAWLER, LEDGER_NETWORK, networks,
    permit2::FACILITATOR_ADDRESS,
    x402::{self, Reason},
};
use sha2::{Digest, Sha256};

use super::{Abilities, Backend, MoneyOutcome};
use crate::{
    claim::{
        Claim, credential::Authorization, error::FlowError, evidence::BY_TOKEN, quote::Destination,
        refund::Refund, request::NewPayment, seal::VOUCHER,
    },
    store::Store,
};

pub struct LedgerBackend {
    ledger: Arc<dyn Ledger>,
    wallets: Arc<dyn Wallets>,
    store: Arc<dyn Store>,
    clock: Clock,
}

impl LedgerBackend {
    pub fn new(store: Arc<dyn Store>, context: &Context) -> Self {
        let Context { peers, clock, .. } = context;
        Self {
            ledger: peers.ledger.clone(),
            wallets: peers.wallets.clone(),
            store,
            clock: clock.clone(),
        }
    }

    /// The org of the API key or, with no key, the org that linked the signing address.
    async fn payer(&self, payment: &NewPayment<'_>, signer: &str) -> Result<String, FlowError> {
        let linked = self.wallets.find_link(FindLinkRequest { address: signer.into() }).await?.org;
        match (payment.request.principal.as_ref().map(|caller| caller.org.clone()), linked) {
            (Some(keyed), Some(linked)) if keyed != linked => Err(FlowError::invalid(
                Reason::InvalidPayload,
                "the API key and the signing address belong to different orgs",
            )),
            (Some(org), _) | (None, Some(org)) => Ok(org),
            (None, None) => Err(FlowError::invalid(
                Reason::InsufficientFunds,
                "the signing address has no balance here; send an API key, or link the address to an org",
            )),
        }
    }

    pub(super) async fn undo_refund(&self, refund: &Refund) -> Result<(), Unavailable> {
        Ok(self.store.book_refund(refund.clone(), true, self.clock.wall_ms()).await.map(drop)?)
    }
}

#[async_trait]
impl Backend for LedgerBackend {
    fn name(&self) -> &'static str {
        "ledger"
    }

    fn network(&self) -> &str {
        LEDGER_NETWORK
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            schemes: &[x402::EXACT, x402::UPTO, CRAWLER, AUTO_PAY, VOUCHER],
            can_void: true,
            can_split: true,
            is_local: true,
            ..Abilities::default()
        }
    }

    async fn destination(
        &self,
        payee: &Wallet,
        is_maximum: bool,
    ) -> Result<Option<Destination>, Unavailable> {
        let pay_to = networks::on_ledger(&payee.address);
        // Asked each time, so that nobody signs for a ledger that is down.
        let AssetReply { address: asset, restored_ms } = self.ledger.asset(Empty {}).await?;
        // A restore forgets which payments are spent, so each one starts a new signing domain.
        let version = restored_ms.max(1).to_string();
        let extra = match is_maximum {
            // Permit2's domain has no version, so the facilitator that is signed over stands for it.
            true => {
                let named = Address::from_slice(&Sha256::digest(asset.clone() + &version)[..20]);
                vec![(FACILITATOR_ADDRESS, named.to_string())]
            }
            false => vec![("name", "Farebox USD".into()), ("version", version)],
        };
        Ok(Some(Destination { asset, pay_to, extra }))
    }

    async fn verify(
        &self,
        payment: &NewPayment<'_>,
        found: &mut Authorization,
    ) -> Result<(), FlowError> {
        if found.needs_proof {
            return Err(FlowError::invalid(
                Reason::BadSignature,
                "`from` did not sign these terms",
            ));
        }
        if found.payer.is_none() {
            found.payer = Some(self.payer(payment, &found.signer).await?);
        }
        Ok(())
    }

    async fn has_funds(&self, claim: &Claim, serves_first: bool) -> Result<bool, Unavailable> {
        if claim.evidence.as_deref() == Some(BY_TOKEN) {
            return Ok(true);
        }
        Ok(self
            .store
            .has_funds(claim.payer.as_deref().unwrap_or_default(), claim.amount, serves_first)
            .await?)
    }

    async fn settle(&self, _: &Claim, _: Duration) -> MoneyOutcome {
        MoneyOutcome::Settled { tx_hash: None, response: None }
    }

    async fn inquire(&self, claim: &Claim, _: bool) -> MoneyOutcome {
        self.settle(claim, Duration::ZERO).await
    }

    async fn check_refund(&self, _: &Claim, refund: &Refund) -> Result<(), ApiError> {
        refund
            .tx_hash
            .as_ref()
            .map_or(Ok(()), |_| Err(ApiError::invalid("txHash: only for a payment on a chain")))
    }

    async fn refund(&self, _: &Claim, refund: &Refund) -> MoneyOutcome {
        match self.store.book_refund(refund.clone(), false, self.clock.wall_ms()).await {
            Ok(true) => MoneyOutcome::Settled { tx_hash: None, response: None },
            Ok(false) => {
                MoneyOutcome::Refused { reason: Reason::InsufficientFunds.as_str().into() }
            }
            Err(_) => MoneyOutcome::InDoubt,
        }
    }
}
