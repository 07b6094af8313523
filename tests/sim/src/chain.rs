//! A chain, someone else's facilitator in front of it, and the operator who settles doubts. The
//! rail has no node here, so it knows only what the facilitator says.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use farebox_plane::{Empty, Facilitator, FacilitatorCall, FacilitatorReply, Unavailable};
use farebox_wire::{SettlementId, transfer::Transfer, x402::FacilitatorRequest};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    links::{Link, PEER_DEADLINE},
    office,
    world::{OPERATOR, PAYEE, World},
};

pub const CHAIN: &str = "eip155:1";

#[derive(Default)]
pub struct Chain {
    pub landed: Mutex<BTreeSet<SettlementId>>,
    /// The amount that `/settle` was asked for.
    pub asked_for: Mutex<BTreeMap<SettlementId, u64>>,
    /// Broadcast, and still to land.
    pending: Mutex<BTreeSet<SettlementId>>,
    /// What the next `/settle` does, in place of chance.
    pub scripted: Mutex<Option<Reply>>,
}

/// An answer to `/settle`, and whether a transfer follows it.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u32,
    pub body: Value,
    pub lands: bool,
}

impl Reply {
    pub fn failure(status: u32, reason: &str, transaction: &str, lands: bool) -> Self {
        let body = json!({"success": false, "errorReason": reason, "transaction": transaction, "network": CHAIN});
        Self { status, body, lands }
    }
}

/// Some payers' funds go between `/verify` and `/settle`.
pub fn is_short(id: SettlementId) -> bool {
    id.0[0] < 32
}

fn transaction(id: SettlementId) -> String {
    id.to_string().replace("x402_", "0x")
}

fn settle(world: Arc<World>, transfer: &Transfer) -> Reply {
    let (chaos, chain, id) = (&world.chaos, &world.chain, transfer.settlement_id());
    let hash = transaction(id);
    let body = json!({"success": true, "transaction": hash, "network": CHAIN});
    let success = Reply { status: 200, body, lands: false };
    let landed = chain.landed.lock().contains(&id);
    let reply = match chain.scripted.lock().take() {
        Some(reply) => reply,
        None if chaos.fault("unread settlements") => {
            Reply { status: 429, body: json!({}), lands: false }
        }
        None if landed && chaos.chance(0.6) => success,
        None if landed => Reply::failure(200, "invalid_exact_evm_nonce_already_used", "", false),
        None if chain.pending.lock().contains(&id) => {
            Reply::failure(200, "duplicate_settlement", "", false)
        }
        None if transfer.expires_ms(0) <= chaos.wall_ms() => {
            Reply::failure(400, "invalid_exact_evm_payload_authorization_valid_before", "", false)
        }
        None if is_short(id) => Reply::failure(400, "insufficient_funds", "", false),
        None if chaos.fault("refusals that land later") => {
            Reply::failure(400, "unknown_error", "", true)
        }
        None if chaos.fault("pending settlements") => {
            Reply::failure(200, "settlement_pending", &hash, chaos.chance(0.8))
        }
        None => {
            chain.landed.lock().insert(id);
            success
        }
    };
    if reply.lands {
        chain.pending.lock().insert(id);
        tokio::spawn(async move {
            world.chaos.pause(0..10_000).await;
            world.chain.landed.lock().insert(id);
            world.chain.pending.lock().remove(&id);
        });
    }
    reply
}

#[async_trait]
impl Facilitator for Link {
    async fn supported(&self, _: Empty) -> Result<FacilitatorReply, Unavailable> {
        let kind = json!({"x402Version": 2, "scheme": "upto", "network": CHAIN, "extra": {"facilitatorAddress": PAYEE}});
        self.reply(FacilitatorReply { status: 200, json: json!({"kinds": [kind]}).to_string() })
            .await
    }

    async fn verify(&self, _: FacilitatorCall) -> Result<FacilitatorReply, Unavailable> {
        self.reply(FacilitatorReply { status: 200, json: json!({"isValid": true}).to_string() })
            .await
    }

    async fn settle(&self, call: FacilitatorCall) -> Result<FacilitatorReply, Unavailable> {
        let (world, request) =
            (self.world.clone(), FacilitatorRequest::from_json(call.json.as_bytes()).unwrap());
        let transfer = Transfer::read(&request.payment_payload).unwrap().unwrap();
        let (id, micros) =
            (transfer.settlement_id(), request.payment_requirements.amount.parse().unwrap());
        if world.chain.asked_for.lock().insert(id, micros).is_some_and(|before| before != micros) {
            world.violation(id, "the facilitator was asked for two amounts");
        }
        let work = async move {
            let Reply { status, body, .. } = settle(world, &transfer);
            Ok(FacilitatorReply { status, json: body.to_string() })
        };
        self.life.call(PEER_DEADLINE, work).await
    }
}

/// The operator looks up each payment in doubt on the chain, and says what became of it.
pub async fn resolve_doubts(world: &World) {
    let sql = "SELECT id, expires_ms FROM settlements WHERE payment = 'dispatched' AND backend != 'ledger'";
    let doubts: Vec<(SettlementId, i64)> = world
        .store
        .db
        .read_here(|db| db.all(sql, [], |row| Ok((SettlementId(row.get(0)?), row.get(1)?))))
        .unwrap();
    for (id, expires_ms) in doubts {
        let finding = match () {
            () if world.chain.landed.lock().contains(&id) => {
                json!({"outcome": "settled", "txHash": transaction(id)})
            }
            () if world.chain.pending.lock().contains(&id) => continue,
            () if expires_ms <= world.chaos.wall_ms() => {
                json!({"outcome": "refused"})
            }
            () => continue,
        };
        let (routes, death) = (world.rail_routes(), world.rail.lock().1.clone());
        let path = format!("/v1/x402/doubts/{id}/resolution");
        death.run_until_cancelled(office::post(routes, OPERATOR, &path, finding)).await;
    }
}
