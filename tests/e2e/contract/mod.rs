//! The whole 402 contract, on a listing that offers every rail. `rules.md` ties each rule to a test.

mod crawlers;
mod fake_stripe;
mod negotiation;
mod payment_auth;
mod quotes;
mod refunds;
mod stripe;

use farebox_wire::payment_auth::{Challenge, encode};
use futures_util::future::join_all;

use self::fake_stripe::{Fault, Stripe};
use crate::harness::*;

const DIRECT: &str = "stripe;intent=payment_intent";
const MULTI_RAIL: &str = "application/sbproxy-multi-rail+json";

/// A market whose listing costs 0.50, behind a proxy that has ended TLS.
struct Shop {
    m: Market,
    stripe: Stripe,
}

impl Shop {
    async fn open() -> Self {
        Self::with("").await
    }

    /// `config` may add keys to `[stripe]`, and then tables.
    async fn with(config: &str) -> Self {
        let stripe = Stripe::start().await;
        let m = Market::with(&format!(
            "trusted_proxies = ['127.0.0.1']\nmax_body_bytes = 100_000\n[x402]\nreconcile_interval_ms = 100\n\
             [stripe]\napi_base = {:?}\nsecret_key_env = 'STRIPE_KEY'\nnetwork_id = 'profile_test'\ndirect = true\n{config}",
            stripe.url
        ))
        .await;
        m.edit(json!({"price": "0.50", "rails": ["eip155:36963", " Stripe ", "crawler"], "signedQuotes": true})).await.ok();
        Self { m, stripe }
    }

    fn at(&self, method: Method, path: &str) -> RequestBuilder {
        self.m
            .buyer
            .api
            .anonymous()
            .at(method, &self.m.at(path))
            .header("x-forwarded-proto", "https")
    }

    fn get(&self) -> RequestBuilder {
        self.at(Method::GET, "")
    }

    async fn challenge(&self) -> Challenge {
        challenge_in(&self.get().answer().await)
    }

    fn charging(&self, challenge: &Challenge, token: &str) -> RequestBuilder {
        self.get().header("authorization", credential(challenge, token))
    }

    /// The entry of a rail that was asked for first.
    async fn entry(&self, accept_payment: &str) -> Value {
        self.get().header("accept-payment", accept_payment).answer().await.json()["rails"][0].take()
    }

    /// A request that pays with a PaymentIntent that has just been confirmed.
    async fn confirmed(&self) -> RequestBuilder {
        let entry = self.entry(DIRECT).await;
        self.stripe.confirm(&entry["client_secret"]);
        self.get().header("payment-quote", text(&entry["quote_token"]))
    }

    async fn token(&self, value: &str) -> String {
        text(
            &self
                .m
                .buyer
                .api
                .post("/v1/ledger/tokens", json!({"count": 1, "value": value}))
                .await
                .ok()["tokens"][0],
        )
    }

    async fn has_sold(&self, earned: &str, calls: usize) {
        self.m.seller.has(earned, "0.00").await;
        assert_eq!(self.m.upstream.count(), calls);
        self.m.farebox.books_balance().await;
    }
}

fn challenge_in(answer: &Answer) -> Challenge {
    Challenge::parse(answer.header("www-authenticate").unwrap_or_else(|| panic!("{answer:?}")))
        .unwrap()
}

fn credential(challenge: &Challenge, token: &str) -> String {
    format!("Payment {}", encode(&json!({"challenge": challenge, "payload": {"spt": token}})))
}

fn again(request: &RequestBuilder) -> RequestBuilder {
    request.try_clone().unwrap()
}

/// Sends a request 100 times at once, and returns the one answer that is served.
async fn once_in_100(request: RequestBuilder) -> Answer {
    let answers = join_all((0..100).map(|_| again(&request).answer())).await;
    let (mut served, refused): (Vec<_>, Vec<_>) =
        answers.into_iter().partition(|answer| answer.status == 200);
    for answer in refused {
        let challenged = ["www-authenticate", "payment-required", "crawler-price"]
            .iter()
            .any(|name| answer.header(name).is_some());
        assert!([402, 409].contains(&answer.status) && !challenged, "{answer:?}");
    }
    assert_eq!(served.len(), 1);
    served.remove(0)
}

#[test]
fn every_rule_names_a_test_that_exists() {
    let sources = std::process::Command::new("grep")
        .args(["-rhA1", "::test\\]\\|#\\[test", "tests/e2e", "proto", "apps"])
        .current_dir(in_repo("."))
        .output()
        .unwrap();
    let sources = String::from_utf8(sources.stdout).unwrap();
    for rule in include_str!("rules.md").lines().filter(|line| line.starts_with("| ")).skip(1) {
        let tests: Vec<_> =
            rule.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(
            !tests.is_empty() && tests.iter().all(|test| sources.contains(&format!("fn {test}("))),
            "{rule}"
        );
    }
}
