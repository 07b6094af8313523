//! A backend that cannot void, so that *not sent* and *owed* are reached.

use std::time::Duration;

use async_trait::async_trait;
use farebox_plane::{Unavailable, Wallet};
use farebox_wire::{Usd, x402::Requirements};
use farebox_x402::{
    backend::{Backend, Movement, Offered, Stop, Verified},
    claim::Claim,
};
use serde_json::json;

use crate::links::{Link, PEER_DEADLINE};

pub const CHAIN: &str = "eip155:1";

#[async_trait]
impl Backend for Link {
    fn name(&self) -> &'static str {
        "chain"
    }

    fn network(&self) -> &str {
        CHAIN
    }

    async fn terms(
        &self,
        amount: Usd,
        payee: &Wallet,
    ) -> Result<Option<Requirements>, Unavailable> {
        let terms = json!({
            "scheme": "exact", "network": CHAIN, "amount": amount.micros().to_string(), "asset": payee.address,
            "payTo": payee.address, "maxTimeoutSeconds": 60, "extra": {"name": "token", "version": "1"},
        });
        Ok(serde_json::from_value(terms).unwrap())
    }

    async fn verify(&self, offered: Offered<'_>) -> Result<Verified, Stop> {
        assert!(offered.signed_by_key);
        Ok(Verified::default())
    }

    async fn settle(&self, claim: &Claim, _: Duration) -> Movement {
        if self.life.chaos.fault("unsent transfers") {
            Movement::NotSent
        } else {
            self.inquire(claim, true).await
        }
    }

    async fn inquire(&self, claim: &Claim, _: bool) -> Movement {
        let (world, id) = (self.world.clone(), claim.id);
        let transfer = async move {
            if id.0[0] < 48 {
                return Ok(Movement::Refused { reason: "insufficient_funds".into() });
            }
            world.on_chain.lock().insert(id);
            Ok(Movement::Settled { tx_hash: None, response: None })
        };
        self.life.call(PEER_DEADLINE, transfer).await.unwrap_or(Movement::InDoubt)
    }

    fn can_void(&self) -> bool {
        false
    }

    async fn confirm(&self, _: &Claim) -> Result<(), Unavailable> {
        Ok(())
    }

    async fn void(&self, claim: &Claim) -> Result<(), Unavailable> {
        self.world.violation(claim.id, "a void was asked of a backend that cannot void");
        Ok(())
    }
}
