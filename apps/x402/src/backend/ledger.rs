//! Pays from one org's balance to another's, on the built-in ledger.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_plane::{
    Empty, FindLinkRequest, FundsRequest, HoldRequest, Ledger, Peers, Principal, TransferReply,
    TransferRequest, TransferState, Unavailable, Wallet, Wallets,
};
use farebox_wire::{
    LEDGER_NETWORK, Usd,
    x402::{self, Reason, Requirements},
};

use super::{Backend, Movement, Stop};
use crate::claim::Claim;

/// How long a client's signature stays valid. It allows for a slow clock.
const SIGNATURE_LIFE_SECS: u64 = 300;
const EXTRA: [(&str, &str); 3] =
    [("name", "Farebox USD"), ("version", "1"), ("paymentFlow", "upfront")];

pub struct LedgerBackend {
    ledger: Arc<dyn Ledger>,
    wallets: Arc<dyn Wallets>,
}

impl LedgerBackend {
    pub fn new(peers: &Peers) -> Self {
        Self { ledger: peers.ledger.clone(), wallets: peers.wallets.clone() }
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

    async fn terms(&self, amount: Usd, payee: &Wallet) -> Result<Requirements, Unavailable> {
        Ok(Requirements {
            scheme: x402::EXACT.into(),
            network: LEDGER_NETWORK.into(),
            amount: amount.micros().to_string(),
            // Asked each time, so that nobody signs for a ledger that is down.
            asset: self.ledger.asset(Empty {}).await?.address,
            pay_to: payee.address.clone(),
            max_timeout_seconds: SIGNATURE_LIFE_SECS,
            extra: EXTRA.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        })
    }

    async fn payer(
        &self,
        signer: &str,
        caller: Option<&Principal>,
    ) -> Result<Option<String>, Stop> {
        let linked =
            self.wallets.find_link(FindLinkRequest { address: signer.to_owned() }).await?.org;
        match (caller.map(|caller| caller.org.clone()), linked) {
            (Some(keyed), Some(linked)) if keyed != linked => Err(Stop::invalid(
                Reason::InvalidPayload,
                "the API key and the signing address belong to different orgs",
            )),
            (Some(org), _) | (None, Some(org)) => Ok(Some(org)),
            (None, None) => Err(Stop::invalid(
                Reason::InsufficientFunds,
                "the signing address has no balance here; send an API key, or link the address to an org",
            )),
        }
    }

    async fn has_funds(&self, claim: &Claim) -> Result<bool, Unavailable> {
        let funds = self
            .ledger
            .funds(FundsRequest { org: claim.payer.clone().unwrap_or_default() })
            .await?;
        Ok(funds.available_micros >= claim.amount.micros())
    }

    async fn settle(&self, claim: &Claim) -> Movement {
        let hold = HoldRequest {
            settlement_id: claim.id.to_string(),
            payer: claim.payer.clone().unwrap_or_default(),
            payee: claim.payee_org.clone(),
            amount_micros: claim.amount.micros(),
            listing: claim.listing.clone(),
        };
        let refused = |reason: Reason| Movement::Refused { reason: reason.as_str().into() };
        match self.ledger.hold(hold).await.map(|reply| reply.state()) {
            Ok(TransferState::Pending) => Movement::Settled { tx_hash: None },
            Ok(TransferState::Refused) => refused(Reason::InsufficientFunds),
            // The ledger has seen this id through to its end, so it must not be served again.
            Ok(TransferState::Posted | TransferState::Voided) => {
                refused(Reason::InvalidTransactionState)
            }
            Ok(TransferState::Unknown) => Movement::InDoubt,
            Err(outage) => {
                tracing::warn!(settlement = %claim.id, cause = outage.cause, "the ledger left a payment in doubt");
                Movement::InDoubt
            }
        }
    }

    /// The first hold may still be on its way, so "not seen" would prove nothing. Sending it
    /// again gives an answer that stays true.
    async fn inquire(&self, claim: &Claim) -> Movement {
        self.settle(claim).await
    }

    fn can_void(&self) -> bool {
        true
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

fn expect(claim: &Claim, reply: TransferReply, wanted: TransferState) -> Result<(), Unavailable> {
    match reply.state() {
        state if state == wanted => Ok(()),
        state => Err(Unavailable::new(
            "ledger",
            format!("{} is {state:?} on the ledger, not {wanted:?}", claim.id),
        )),
    }
}
