//! Buyers who send duplicates, retry in both ways, follow redirects, hang up and sometimes never return.

use std::sync::Arc;

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use farebox_wire::{
    B256, LEDGER_NETWORK, SettlementId,
    eip3009::SignedTransfer,
    evm::Signer,
    permit2::SignedPermit,
    x402::{self, PaymentPayload, PaymentRequired},
};
use tokio::task::JoinSet;

use crate::{
    chain::CHAIN,
    chaos::Chaos,
    handler::{MOVED, handle},
    links::{SERVES_FIRST, UP_TO},
    meters,
    world::World,
};

#[derive(Clone)]
pub struct Order {
    world: Arc<World>,
    signer: Signer,
    listing: String,
    method: Method,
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
        if chaos.chance(0.3) {
            orders.spawn(meters::visit(world.clone(), signer.clone()));
        }
        for number in 0..chaos.pick(1..7) {
            let network = if chaos.chance(0.25) { CHAIN } else { LEDGER_NETWORK };
            let listing = match chaos.pick(0..10) {
                0..=2 => [network, SERVES_FIRST, UP_TO].concat(),
                3 | 4 => [network, SERVES_FIRST].concat(),
                _ => network.to_owned(),
            };
            let idempotency_key = chaos.chance(0.3).then(|| format!("order-number-{number:04}"));
            let hops = if chaos.chance(0.25) { chaos.pick(1..5) } else { 0 };
            let path = format!("{}/{}", MOVED.repeat(hops as usize), chaos.pick(0..2));
            let method = if chaos.chance(0.2) { Method::POST } else { Method::GET };
            orders.spawn(
                Order {
                    world: world.clone(),
                    signer: signer.clone(),
                    listing,
                    method,
                    path,
                    idempotency_key,
                }
                .place(),
            );
        }
    }
    orders.join_all().await;
}

/// Answers the challenge in `headers`, if there is one.
pub fn sign(chaos: &Chaos, signer: &Signer, headers: &HeaderMap) -> Option<(SettlementId, String)> {
    let challenge = x402::decode_header(headers.get(x402::PAYMENT_REQUIRED)?.as_bytes()).unwrap();
    let challenge: PaymentRequired = serde_json::from_slice(&challenge).unwrap();
    let (terms, now_secs) = (&challenge.accepts[0], chaos.wall_ms() as u64 / 1000);
    let nonce = B256::new(chaos.bytes());
    let payload = match terms.scheme.as_str() {
        x402::UPTO => SignedPermit::sign(signer, terms, nonce, now_secs)?.to_payload(),
        _ => SignedTransfer::sign(signer, terms, nonce, now_secs)?.to_payload(),
    };
    let payment = PaymentPayload::answering(&challenge, terms, payload);
    Some((
        SettlementId::of(signer.address(), nonce),
        x402::encode_header(&serde_json::to_string(&payment).unwrap()),
    ))
}

impl Order {
    /// A plain order by a new buyer.
    pub fn on_chain(world: &Arc<World>) -> Self {
        let signer = Signer::from_secret(world.chaos.bytes()).unwrap();
        let (world, listing, path) = (world.clone(), CHAIN.into(), "/".into());
        Self { world, signer, listing, method: Method::GET, path, idempotency_key: None }
    }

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

    pub async fn sign(&self) -> Option<(SettlementId, String)> {
        sign(&self.world.chaos, &self.signer, self.request(None).await?.headers())
    }

    /// Sends a payment up to four times at once, and says whether a copy was served.
    async fn send_copies(&self, payment: &(SettlementId, String)) -> bool {
        let (chaos, mut copies) = (&self.world.chaos, JoinSet::new());
        for _ in 0..if chaos.chance(0.4) { chaos.pick(2..5) } else { 1 } {
            copies.spawn(self.clone().send(payment.clone()));
        }
        copies.join_all().await.contains(&true)
    }

    async fn send(mut self, mut payment: (SettlementId, String)) -> bool {
        let (world, chaos) = (self.world.clone(), self.world.chaos.clone());
        loop {
            chaos.pause(0..20).await;
            let known = world.is_charged(payment.0);
            let Some(response) = self.request(Some(payment.1.clone())).await else { return false };
            let (status, headers) = (response.status(), response.headers());
            // A payment that was not yet charged can be refused now and accepted later.
            if known && headers.contains_key(x402::PAYMENT_REQUIRED) {
                world.rechallenged.lock().push(payment.0);
            }
            if headers.contains_key("x-farebox-replayed") {
                chaos.count("replays");
            }
            if String::from_utf8_lossy(response.body()).contains("budget_exceeded") {
                chaos.count("over budget");
            }
            let target = headers.get(header::LOCATION).filter(|_| chaos.chance(0.9));
            let Some(target) = target else { return status == StatusCode::OK };
            self.path = target.to_str().unwrap().into();
            if status == StatusCode::SEE_OTHER {
                self.method = Method::GET;
            }
            if chaos.chance(0.2) {
                payment = self.sign().await.unwrap_or(payment);
            }
        }
    }

    async fn request(&self, payment: Option<String>) -> Option<Response<Vec<u8>>> {
        let (world, (_, life)) = (self.world.clone(), self.world.gateway.lock().clone()?);
        self.request_from(payment, move |request| handle(world, life, request)).await
    }

    /// None means that the connection broke, or that the buyer hung up.
    pub async fn request_from<F: Future<Output: IntoResponse + Send> + Send + 'static>(
        &self,
        payment: Option<String>,
        handler: impl FnOnce(Request) -> F + Send + 'static,
    ) -> Option<Response<Vec<u8>>> {
        let (chaos, (settle, life)) = (&self.world.chaos, self.world.gateway.lock().clone()?);
        let mut request = Request::builder().method(&self.method).uri(&self.path);
        for (name, value) in
            [(x402::PAYMENT_SIGNATURE, payment), ("idempotency-key", self.idempotency_key.clone())]
        {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let purchase = settle.read(request.body(Body::empty()).unwrap()).await.unwrap();
        let patience_ms = if chaos.strikes("hang-ups", 0.05) { chaos.pick(0..60) } else { 200_000 };
        let death = life.death.clone();
        let served = async {
            let (head, body) = settle.serve(&self.listing, purchase, handler).await.into_parts();
            Some(Response::from_parts(head, to_bytes(body, usize::MAX).await.ok()?.into()))
        };
        tokio::time::timeout(
            std::time::Duration::from_millis(patience_ms),
            death.run_until_cancelled(served),
        )
        .await
        .ok()??
    }
}
