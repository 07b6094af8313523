//! A running Farebox with a seller, a buyer and an upstream.

mod anvil;
mod http;
mod load;
mod mcp;
mod payment;
mod postgres;
mod programs;
mod relay;
mod server;
mod solana;
mod stores;
mod stranger;
mod tab;
mod upstream;

use std::time::Duration;

use farebox_kit::{Clock, clock::DAY_MS};
pub use farebox_wire::B256;
use farebox_wire::evm::Signer;
pub use reqwest::{Method, RequestBuilder};
pub use serde_json::{Value, json};

pub use self::{
    anvil::*,
    http::{Answer, Api, Exchange, raw},
    load::{BUYERS, Load, TIMERS},
    payment::Payment,
    postgres::{Cluster, Database},
    programs::*,
    relay::{Reaction, Relay},
    server::{Farebox, Mode, Process, next_port, signal},
    solana::*,
    stranger::{Stranger, head, mcp_request, memory_mb, read_answer},
    tab::{Tab, snippets, words},
    upstream::Upstream,
};

pub const PRICE: &str = "0.01";
/// Timers short enough to wait out.
pub const QUICK: &str = "[x402]\nhandler_timeout_ms = 1000\nlease_ms = 2000\nrefund_window_ms = 3000\nreconcile_interval_ms = 100\n";
/// A lease that is soon renewed. Its holder has a tenth of it to do that in, so on a busy machine
/// reconcile would end it first.
pub const RENEWED: &str =
    "[x402]\nhandler_timeout_ms = 1000\nlease_ms = 2000\nreconcile_interval_ms = 600000\n";

pub struct Org {
    pub id: String,
    pub api: Api,
    pub secret: B256,
    pub signer: Signer,
}

impl Org {
    pub async fn create(admin: &Api, funds: &str) -> Self {
        Self::named(admin, "org", funds).await
    }

    pub async fn named(admin: &Api, name: &str, funds: &str) -> Self {
        let org = admin.post("/v1/iam/orgs", json!({"name": name})).await.ok();
        let (id, secret) = (text(&org["id"]), B256::new(rand::random()));
        if funds != "0" {
            admin
                .post("/v1/ledger/deposits", json!({"org": id, "amount": funds, "ref": id}))
                .await
                .ok();
        }
        Self {
            id,
            api: admin.with_key(&text(&org["apiKey"])),
            secret,
            signer: Signer::from_secret(secret.0).unwrap(),
        }
    }

    /// Links the org's signer, and returns the wallet's id.
    pub async fn link(&self) -> String {
        let wallet = json!({"address": self.signer.address().to_string(), "proof": self.signer.link_proof(&self.id)});
        text(&self.api.post("/v1/wallets", wallet).await.ok()["id"])
    }

    /// Signs the terms that `url` states.
    pub async fn sign(&self, url: &str) -> Payment {
        Payment::new(&self.api.at(Method::GET, url).answer().await.challenge(), &self.signer)
    }

    pub fn paying(&self, url: &str, payment: &Payment) -> RequestBuilder {
        self.api.at(Method::GET, url).header("payment-signature", payment.header())
    }

    pub async fn pay(&self, url: &str, payment: &Payment) -> Answer {
        self.paying(url, payment).answer().await
    }

    /// Does what a stock client does: asks, signs and asks again.
    pub async fn buy(&self, url: &str) -> Answer {
        self.pay(url, &self.sign(url).await).await
    }

    pub async fn has(&self, available: &str, pending: &str) {
        let wanted = json!({"available": available, "pending": pending});
        eventually(async || {
            let balance = self.api.get("/v1/ledger/balance").await.body;
            if serde_json::from_str::<Value>(&balance).unwrap() == wanted {
                Ok(())
            } else {
                Err(format!("{balance} is not {wanted}"))
            }
        })
        .await;
    }

    /// A new key, which pays by itself up to `per_day`.
    pub async fn auto_paying(&self, per_day: &str) -> Api {
        let key = self.api.post("/v1/iam/keys", json!({"payOnly": true})).await.ok();
        let budget =
            json!({"subject": key["id"], "perPayment": "0.05", "perDay": per_day, "autoPay": true});
        assert_eq!(self.api.post("/v1/x402/budgets", budget).await.ok()["autoPay"], true);
        self.api.with_key(&text(&key["apiKey"]))
    }

    pub async fn refund(&self, id: &str, amount: &str, reference: &str) -> Answer {
        self.api
            .post(
                &format!("/v1/x402/settlements/{id}/refunds"),
                json!({"amount": amount, "ref": reference}),
            )
            .await
    }

    pub async fn receipt(&self, id: &str) -> Answer {
        self.api.get(&format!("/v1/x402/settlements/{id}")).await
    }
}

pub struct Market {
    pub farebox: Farebox,
    pub upstream: Upstream,
    pub seller: Org,
    /// Starts with 1.00, and no linked address.
    pub buyer: Org,
    pub wallet: String,
    /// The path that edits the listing.
    pub listing: String,
    pub url: String,
}

impl Market {
    pub async fn open() -> Self {
        Self::with("").await
    }

    /// `config` goes at the top level, before the `[gateway]` table.
    pub async fn with(config: &str) -> Self {
        Self::run(config, Mode::Suite).await
    }

    /// With its metrics on, for [`Farebox::is_writing`].
    pub async fn watched(config: &str) -> Self {
        Self::with(&format!("{config}\n[telemetry]\nmetrics_listen = '127.0.0.1:{}'", next_port()))
            .await
    }

    pub async fn run(config: &str, mode: Mode) -> Self {
        Self::launch("", config, mode).await
    }

    /// On a database that replicas can join.
    pub async fn on(database: &Database, config: &str) -> Self {
        Self::launch(&database.setting(), config, Mode::AsConfigured).await
    }

    async fn launch(database: &str, config: &str, mode: Mode) -> Self {
        clear_of_midnight().await;
        let config = format!(
            "{database}beta = [\"x402\"]\n{config}\n[gateway]\nallow_upstreams = [\"127.0.0.1\"]\nidle_timeout_ms = 3000\n"
        );
        let (farebox, upstream) = (Farebox::start(&config, mode).await, Upstream::start().await);
        let (seller, buyer) = (
            Org::named(&farebox.admin, "Seller Co", "0").await,
            Org::named(&farebox.admin, "Buyer Co", "1").await,
        );
        let wallet = seller
            .api
            .post("/v1/wallets", json!({"address": seller.signer.address().to_string()}))
            .await;
        let wallet = text(&wallet.ok()["id"]);
        let mut market = Self {
            farebox,
            upstream,
            seller,
            buyer,
            wallet,
            listing: String::new(),
            url: String::new(),
        };
        let listing = market.try_list(json!({})).await.ok();
        market.listing = format!("/v1/marketplace/listings/{}", text(&listing["id"]));
        market.url = text(&listing["url"]);
        market
    }

    pub async fn try_list(&self, fields: Value) -> Answer {
        let mut listing = json!({"name": "api", "price": PRICE, "wallet": self.wallet, "upstream": self.upstream.url});
        listing.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.seller.api.post("/v1/marketplace/listings", listing).await
    }

    /// Lists the upstream again with other fields, and returns the URL.
    pub async fn list(&self, fields: Value) -> String {
        text(&self.try_list(fields).await.ok()["url"])
    }

    pub async fn edit(&self, fields: Value) -> Answer {
        self.seller.api.request(Method::PATCH, &self.listing).json(&fields).answer().await
    }

    pub async fn suspend(&self, org: &Org, suspended: bool) {
        let edit = self.farebox.admin.request(Method::PATCH, &format!("/v1/iam/orgs/{}", org.id));
        edit.json(&json!({"suspended": suspended})).answer().await.ok();
    }

    /// Buys the listing, waits for every claim to close, and returns the id.
    pub async fn sale(&self) -> String {
        let answer = self.buyer.buy(&self.url).await;
        answer.paid();
        until("the close", || self.farebox.count("ledger", "settlements WHERE open") == 0).await;
        answer.header("x-farebox-settlement").unwrap().to_owned()
    }

    /// Has the operator list a top-up that is paid on `rail`.
    pub async fn list_top_up(&self, rail: &str) {
        let admin = &self.farebox.admin;
        let wallet = admin
            .post("/v1/wallets", json!({"address": new_signer().address().to_string()}))
            .await
            .ok();
        let listing =
            json!({"kind": "topup", "name": "usdc", "wallet": wallet["id"], "rails": [rail]});
        admin.post("/v1/marketplace/listings", listing).await.ok();
    }

    pub fn listing_id(&self) -> &str {
        self.listing.rsplit('/').next().unwrap()
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// A delivery is recorded just after it is sent. Until then a duplicate can be told "in flight".
    pub async fn leases_end(&self) {
        let leased = "settlements WHERE delivery = 'leased'";
        until("the leases' end", || self.farebox.count("ledger", leased) == 0).await;
    }

    /// Waits until every claim has closed, and returns the audit.
    pub async fn at_rest(&self) -> Value {
        until("the claims' close", || self.farebox.count("ledger", "settlements WHERE open") == 0)
            .await;
        self.farebox.books_balance().await
    }

    /// Waits until the buyer has paid the seller for exactly `sales`, with nothing pending.
    pub async fn has_sold(&self, sales: u64) {
        let usd = |cents: u64| format!("{}.{:02}", cents / 100, cents % 100);
        self.buyer.has(&usd(100 - sales), "0.00").await;
        self.seller.has(&usd(sales), "0.00").await;
    }
}

pub fn new_signer() -> Signer {
    Signer::from_secret(rand::random()).unwrap()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

/// Tries `check` until it passes. The limit only ends a test that has failed.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Result<T, String>) -> T {
    let started = std::time::Instant::now();
    loop {
        match check().await {
            Ok(value) => return value,
            Err(problem) => assert!(started.elapsed() < Duration::from_secs(40), "{problem}"),
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    eventually(async || holds().then_some(()).ok_or(format!("never happened: {what}"))).await;
}

/// Waits out the shortest life that a quote can have, since expiries are in whole seconds. The rest
/// is for a server on PostgreSQL, whose estimate of the database's clock may be behind.
pub async fn the_next_second() {
    tokio::time::sleep(Duration::from_millis(1300)).await;
}

/// Budgets and statements start again at UTC midnight, so no market opens in the minute before it.
async fn clear_of_midnight() {
    let left_ms = (DAY_MS - Clock::system().wall_ms() % DAY_MS) as u64;
    if left_ms < 60_000 {
        tokio::time::sleep(Duration::from_millis(left_ms + 1000)).await;
    }
}
