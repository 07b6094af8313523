//! Pays from one org's balance to another's, on the built-in ledger.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_kit::ApiError;
use farebox_plane::{
    Empty, FindLinkRequest, Funding, FundsRequest, HoldRequest, Ledger, Peers, RefundRequest,
    Share, TransferReply, TransferRequest, TransferState, Unavailable, Wallet, Wallets,
};
use farebox_wire::{
    Address, CRAWLER, LEDGER_NETWORK, STRIPE, solana,
    x402::{self, Reason},
};

use super::{Abilities, Backend, MoneyOutcome};
use crate::claim::{
    Claim, credential::Authorization, error::FlowError, evidence::BY_TOKEN, quote::Destination,
    refund::Refund, request::NewPayment,
};

pub struct LedgerBackend {
    ledger: Arc<dyn Ledger>,
    wallets: Arc<dyn Wallets>,
}

impl LedgerBackend {
    pub fn new(peers: &Peers) -> Self {
        Self { ledger: peers.ledger.clone(), wallets: peers.wallets.clone() }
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
        self.ledger.undo_refund(refund_request(refund)).await.map(drop)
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
            schemes: &[x402::EXACT, CRAWLER],
            can_void: true,
            can_split: true,
            is_local: true,
            inquiries_per_second: None,
        }
    }

    async fn destination(&self, payee: &Wallet) -> Result<Option<Destination>, Unavailable> {
        // The org is credited whatever its address. Clients only need one that they can sign.
        let pay_to = match payee.address.parse::<solana::Key>() {
            Ok(key) => Address::from_word(key.0.into()).to_string(),
            Err(_) => payee.address.clone(),
        };
        Ok(Some(Destination {
            // Asked each time, so that nobody signs for a ledger that is down.
            asset: self.ledger.asset(Empty {}).await?.address,
            pay_to,
            extra: vec![("name", "Farebox USD".into()), ("version", "1".into())],
        }))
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

    async fn has_funds(&self, claim: &Claim) -> Result<bool, Unavailable> {
        if claim.evidence.as_deref() == Some(BY_TOKEN) {
            return Ok(true);
        }
        let funds = self
            .ledger
            .funds(FundsRequest {
                org: claim.payer.clone().unwrap_or_default(),
                wanted_micros: claim.amount.micros(),
            })
            .await?;
        Ok(funds.available_micros >= claim.amount.micros())
    }

    async fn settle(&self, claim: &Claim, _: Duration) -> MoneyOutcome {
        let (funding, payer) = match claim.evidence.as_deref() {
            _ if claim.network == STRIPE => (Funding::Outside, Some(STRIPE.into())),
            Some(BY_TOKEN) => (Funding::Token, claim.payer.clone()),
            _ => (Funding::Balance, claim.payer.clone()),
        };
        let hold = HoldRequest {
            settlement_id: claim.id.to_string(),
            funding: funding.into(),
            payer: payer.unwrap_or_default(),
            payee: claim.payee_org.clone(),
            amount_micros: claim.amount.micros(),
            listing: claim.listing.clone(),
            shares: claim
                .shares
                .iter()
                .map(|share| Share {
                    org: share.org.clone(),
                    amount_micros: share.micros,
                    fee: share.fee,
                })
                .collect(),
        };
        let refused = |reason: Reason| MoneyOutcome::Refused { reason: reason.as_str().into() };
        match self.ledger.hold(hold).await.map(|reply| reply.state()) {
            Ok(TransferState::Pending) => MoneyOutcome::Settled { tx_hash: None, response: None },
            Ok(TransferState::Refused) => refused(Reason::InsufficientFunds),
            // The ledger has seen this id through to its end, so it must not be served again.
            Ok(TransferState::Posted | TransferState::Voided) => {
                refused(Reason::InvalidTransactionState)
            }
            Ok(TransferState::Unknown) => MoneyOutcome::InDoubt,
            Err(outage) => {
                tracing::warn!(settlement = %claim.id, cause = outage.cause, "the ledger left a payment in doubt");
                MoneyOutcome::InDoubt
            }
        }
    }

    /// The first hold may still be on its way, so "not seen" would prove nothing. Sending it
    /// again gives an answer that stays true.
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
        match self.ledger.refund(refund_request(refund)).await {
            Ok(reply) if reply.done => MoneyOutcome::Settled { tx_hash: None, response: None },
            Ok(_) => MoneyOutcome::Refused { reason: Reason::InsufficientFunds.as_str().into() },
            Err(_) => MoneyOutcome::InDoubt,
        }
    }

    async fn confirm(&self, claim: &Claim) -> Result<(), Unavailable> {
        let reply =
            self.ledger.post(TransferRequest { settlement_id: claim.id.to_string() }).await?;
        expect(claim, reply, TransferState::Posted)
    }

    async fn void(&self, claim: &Claim) -> Result<(), Unavailable> {
        let reply =
            self.ledger.void(TransferRequest { settlement_id: claim.id.to_string() }).await?;
        expect(claim, reply, TransferState::Voided)
    }
}

fn refund_request(refund: &Refund) -> RefundRequest {
    RefundRequest {
        id: refund.id.clone(),
        settlement_id: refund.settlement.to_string(),
        amount_micros: refund.amount.micros(),
    }
}

fn expect(claim: &Claim, reply: TransferReply, wanted: TransferState) -> Result<(), Unavailable> {
    match reply.state() {
        state if state == wanted => Ok(()),
        state => Err(Unavailable::new(
            "ledger",
            format!("{} is {state:?} on the ledger, not {wanted:?}", claim.id),
        )),
    }
}
