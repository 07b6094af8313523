//! Buyers who send duplicates, retry in both ways, hang up and sometimes never return.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use farebox_kit::Paid;
use farebox_wire::{
    B256, LEDGER_NETWORK, SettlementId,
    eip3009::SignedTransfer,
    evm::Signer,
    x402::{self, PaymentPayload, PaymentRequired},
};
use tokio::task::JoinSet;

use crate::{chain::CHAIN, chaos::Life, links::SERVES_FIRST, world::World};

#[derive(Clone)]
struct Order {
    world: Arc<World>,
    signer: Signer,
    listing: String,
    path: String,
    idempotency_key: Option<String>,
}

pub async fn shop(world: &Arc<World>) {
    let (chaos, mut orders) = (&world.chaos, JoinSet::new());
    for _ in 0..chaos.pick(2..6) {
        let signer = Signer::from_secret(chaos.bytes()).unwrap();
        world.fund(&signer.address().to_string(), chaos.pick(1..7)).await;
        if chaos.chance(0.3) {
            crate::office::set_budget(world, &signer.address().to_string(), chaos.pick(1..4)).await;
        }
        for number in 0..chaos.pick(1..7) {
            let network = if chaos.chance(0.25) { CHAIN } else { LEDGER_NETWORK };
            let listing = [network, if chaos.chance(0.3) { SERVES_FIRST } else { "" }].concat();
            let idempotency_key = chaos.chance(0.3).then(|| format!("order-number-{number:04}"));
            let path = format!("/{}", chaos.pick(0..2));
            orders.spawn(
                Order {
                    world: world.clone(),
                    signer: signer.clone(),
                    listing,
                    path,
                    idempotency_key,
                }
                .place(),
            );
        }
    }
    orders.join_all().await;
}

impl Order {
    async fn place(self) {
        let chaos = self.world.chaos.clone();
        chaos.pause(0..if chaos.chance(0.6) { 30 } else { 20_000 }).await;
        let mut payment = None;
        for _ in 0..6 {
            if payment.is_none() || chaos.chance(0.5) {
                payment = self.sign().await.or(payment);
            }
            if let Some(payment) = &payment
                && self.send_copies(payment).await
                && chaos.chance(0.7)
            {
                return;
            }
            if chaos.chance(0.1) {
                return;
            }
            // Some return just as a lease lapses, or as the refund comes.
            let wait_ms = [0, 0, 0, 58_000, 88_000][chaos.pick(0..5) as usize];
            chaos.pause(wait_ms..wait_ms + 5_000).await;
        }
    }

    async fn sign(&self) -> Option<(SettlementId, String)> {
        let response = self.request(None).await?;
        let challenge =
            x402::decode_header(response.headers().get(x402::PAYMENT_REQUIRED)?.as_bytes())
                .unwrap();
        let challenge: PaymentRequired = serde_json::from_slice(&challenge).unwrap();
        let (chaos, terms) = (&self.world.chaos, &challenge.accepts[0]);
        let transfer = SignedTransfer::sign(
            &self.signer,
            terms,
            B256::new(chaos.bytes()),
            chaos.wall_ms() as u64 / 1000,
        )?;
        let payment = serde_json::to_string(&PaymentPayload::answering(
            &challenge,
            terms,
            transfer.to_payload(),
        ))
        .unwrap();
        Some((transfer.settlement_id(), x402::encode_header(&payment)))
    }

    /// Sends a payment up to four times at once, and says whether a copy was served.
    async fn send_copies(&self, (id, header): &(SettlementId, String)) -> bool {
        let (world, mut copies) = (&self.world, JoinSet::new());
        for _ in 0..if world.chaos.chance(0.4) { world.chaos.pick(2..5) } else { 1 } {
            let (order, header, id) = (self.clone(), header.clone(), *id);
            copies.spawn(async move {
                order.world.chaos.pause(0..20).await;
                let known = order.world.is_charged(id);
                let Some(response) = order.request(Some(header)).await else { return false };
                // A payment that was not yet charged can be refused now and accepted later.
                if known && response.headers().contains_key(x402::PAYMENT_REQUIRED) {
                    order.world.rechallenged.lock().push(id);
                }
                if response.headers().contains_key("x-farebox-replayed") {
                    order.world.chaos.count("replays");
                }
                let status = response.status();
                let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
                if String::from_utf8_lossy(&body).contains("budget_exceeded") {
                    order.world.chaos.count("over budget");
                }
                status == StatusCode::OK
            });
        }
        copies.join_all().await.contains(&true)
    }

    /// None means that the connection broke, or that the buyer hung up.
    async fn request(&self, payment: Option<String>) -> Option<Response> {
        let (world, chaos) = (self.world.clone(), &self.world.chaos);
        let (settle, life) = world.gateway.lock().clone()?;
        let mut request = Request::get(&self.path);
        for (name, value) in
            [(x402::PAYMENT_SIGNATURE, payment), ("idempotency-key", self.idempotency_key.clone())]
        {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let purchase = settle.read(request.body(Body::empty()).unwrap()).await.unwrap();
        let patience_ms = if chaos.chance(0.05) { chaos.pick(0..60) } else { 30_000 };
        let death = life.death.clone();
        let served =
            settle.serve(&self.listing, purchase, move |request| handle(world, life, request));
        tokio::time::timeout(
            std::time::Duration::from_millis(patience_ms),
            death.run_until_cancelled(served),
        )
        .await
        .ok()?
    }
}

async fn handle(world: Arc<World>, life: Life, request: Request) -> Response {
    let Some(paid) = request.extensions().get::<Paid>() else {
        world.violation(SettlementId([0; 32]), "the handler ran with no payment");
        return StatusCode::OK.into_response();
    };
    let id = paid.settlement_id.parse().unwrap();
    let on_credit = world.on_credit.lock().contains(&paid.settlement_id);
    if !world.is_charged(id) && !on_credit {
        world.violation(id, "the handler ran before the money moved, or after it went back");
    }
    life.chaos.pause(0..if life.chaos.chance(0.1) { 6_000 } else { 30 }).await;
    // Nothing may await between the witness and the return, or a timeout could fall in between.
    life.point().await;
    if life.chaos.chance(0.15) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    if !on_credit {
        world.witness(id, &life);
    }
    "goods".into_response()
}
