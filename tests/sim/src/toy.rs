//! A way to pay that the rail has never heard of, added by registration alone: a `Toy-Payment` header
//! with a numbered voucher, paid into a jar.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::{
    body::Body,
    extract::Request,
    http::{HeaderName, StatusCode},
    response::Response,
};
use farebox_kit::{Config, Context, Settle, db::Db};
use farebox_plane::{Unavailable, rail::Header};
use farebox_wire::{SettlementId, Usd};
use farebox_x402::{
    RailService, WaysToPay,
    backend::{Abilities, Backend, MoneyOutcome},
    claim::{
        Claim,
        credential::{Authorization, Carrier, Credential, Echo, Identity},
        error::FlowError,
        quote::Quote,
        request::{NewPayment, PaymentRequest},
    },
    dialect::{Dialect, Draft, Quoted},
    scheme::Scheme,
    store::sql::{SCHEMA, Sql},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    chaos::{Chaos, Life},
    links::Link,
    world::World,
};

const VOUCHER: &str = "voucher";
/// The network, which in the simulation is also the name of its listing.
pub const JAR: &str = "toy:jar";

struct ToyHeaders;

#[async_trait]
impl Dialect for ToyHeaders {
    fn detects(&self, carrier: &Carrier) -> bool {
        *carrier == Carrier::Header("toy-payment".into())
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        Ok(Credential::Implied { scheme: VOUCHER, network: JAR, payload: json!({"number": text}) })
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        _: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        let offered = self.rank(request, quote).map(|_| Echo::default());
        offered.ok_or(FlowError::rejected("no_toys", "this listing takes no vouchers"))
    }

    fn rank(&self, _: &PaymentRequest, quote: &Quote) -> Option<usize> {
        quote.position_of(JAR)
    }

    async fn challenge(&self, draft: &mut Draft<'_>) -> Result<Option<Quoted>, FlowError> {
        draft.headers.push(Header::new("toy-price", draft.quote.amount.to_string()));
        Ok(None)
    }

    fn receipt(&self, _: &PaymentRequest, claim: &Claim, _: &str) -> Vec<Header> {
        vec![Header::new("toy-receipt", claim.nonce.clone())]
    }
}

/// Only the even numbers are genuine.
struct Vouchers;

#[async_trait]
impl Scheme for Vouchers {
    fn name(&self) -> &'static str {
        VOUCHER
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        let id = SettlementId::of_kind(VOUCHER, credential.text("number").unwrap().as_bytes());
        Ok(Identity { id, digest: id.0 })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let nonce = payment.credential.text("number").unwrap().to_owned();
        if !nonce.parse().is_ok_and(|number: u32| number.is_multiple_of(2)) {
            return Err(FlowError::rejected("forged_voucher", "this voucher is not genuine"));
        }
        let (signer, max_amount) = ("a child".into(), payment.quote.amount);
        Ok(Authorization { signer, nonce, max_amount, ..Authorization::default() })
    }
}

#[derive(Default)]
pub struct Jar(pub Mutex<BTreeMap<SettlementId, Usd>>);

#[async_trait]
impl Backend for Jar {
    fn name(&self) -> &'static str {
        "jar"
    }

    fn network(&self) -> &str {
        JAR
    }

    fn abilities(&self) -> Abilities {
        Abilities { schemes: &[VOUCHER], can_void: true, ..Abilities::default() }
    }

    async fn verify(&self, _: &NewPayment<'_>, _: &mut Authorization) -> Result<(), FlowError> {
        Ok(())
    }

    async fn settle(&self, claim: &Claim, _: Duration) -> MoneyOutcome {
        self.0.lock().insert(claim.id, claim.amount);
        MoneyOutcome::Settled { tx_hash: None, response: None }
    }

    async fn inquire(&self, claim: &Claim, _: bool) -> MoneyOutcome {
        self.settle(claim, Duration::ZERO).await
    }

    async fn void(&self, claim: &Claim) -> Result<(), Unavailable> {
        self.0.lock().remove(&claim.id);
        Ok(())
    }
}

pub async fn open_shop(jar: Arc<Jar>) -> Settle {
    let chaos = Chaos::new(0);
    chaos.calm_down();
    let (world, _) = World::start(chaos.clone()).await;
    let link = Arc::new(Link { life: Life { chaos, death: Default::default() }, world });
    let mut context = Context::new("".into(), Config::default(), "http://toy".into(), "run".into());
    context.peers.iam = link.clone();
    (context.peers.marketplace, context.peers.wallets) = (link.clone(), link);
    let store = Arc::new(Sql::open(Db::in_memory(SCHEMA).unwrap()).unwrap());

    let mut ways = WaysToPay::basic(store.clone(), store.clone(), &context);
    ways.dialects.add(ToyHeaders);
    ways.schemes.push(Arc::new(Vouchers));
    ways.backends.push(jar);
    Settle::new(Arc::new(RailService::start(store, ways, &context).await.unwrap()), "http://toy")
}

async fn buy(shop: &Settle, voucher: Option<&str>, status: StatusCode) -> Response {
    let mut request = Request::new(Body::empty());
    request
        .headers_mut()
        .extend(voucher.map(|it| (HeaderName::from_static("toy-payment"), it.parse().unwrap())));
    shop.serve(JAR, shop.read(request).await.unwrap(), async move |_| status).await
}

#[test]
fn a_new_dialect_scheme_and_backend_sell_by_registration_alone() {
    crate::in_virtual_time(async {
        let jar = Arc::<Jar>::default();
        let shop = open_shop(jar.clone()).await;
        for voucher in [None, Some("7")] {
            let challenge = buy(&shop, voucher, StatusCode::OK).await;
            assert_eq!(challenge.status(), 402);
            assert_eq!(challenge.headers()["toy-price"], "0.01");
        }
        assert_eq!(buy(&shop, Some("8"), StatusCode::OK).await.headers()["toy-receipt"], "8");

        let spent = buy(&shop, Some("8"), StatusCode::OK).await;
        assert!(spent.status() == 402 && !spent.headers().contains_key("toy-price"));
        assert_eq!(buy(&shop, Some("10"), StatusCode::BAD_GATEWAY).await.status(), 502);
        assert_eq!(Vec::from_iter(jar.0.lock().values().map(|paid| paid.micros())), [10_000]);
    });
}
