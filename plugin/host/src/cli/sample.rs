//! `farebox demo --serve`: a marketplace with a month of sample traffic, in a temporary folder.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use farebox::{Host, Options};
use farebox_kit::clock::DAY_MS;
use farebox_wire::{Usd, evm::Signer, x402};
use futures_util::future::try_join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Client, Connection, text},
    demo::new_org,
    payer::{self, Payer},
    serve, signer,
};

const CONFIG: &str = "beta = ['x402']\n[marketplace]\nfee_percent = 2.5";
const DAYS: i64 = 30;
const SALE_EVERY: Duration = Duration::from_secs(10);
const LISTINGS: [(&str, &str, &str); 3] = [
    ("Forecasts", "0.05", "Sample: seven days of weather for any place."),
    ("Tide tables", "0.02", "Sample: high and low water, by harbour."),
    ("Storm reports", "0.25", "Sample: a written report on a named storm."),
];

/// The sample orgs, by their API keys, and what is on sale.
struct Market {
    keys: [(&'static str, String); 3],
    agent_key: String,
    signer: Signer,
    listings: Vec<String>,
}

pub async fn serve(listen: String) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let options = |listen: &str| {
        let mut options = Options::new(folder.path(), listen);
        options.config_text = Some(CONFIG.into());
        options
    };
    let host = Host::start(options(&listen)).await?;
    let opened = async {
        let market = Market::open(&host.url(), folder.path()).await?;
        market.trade(&host.url()).await.map(|sales| (market, sales))
    };
    let opened = opened.await;
    host.stop().await;
    let (market, sales) = opened?;
    spread_over_a_month(folder.path())?;
    let announce = async |host: &Host| {
        let url = host.url();
        market.correct(&url, &sales).await?;
        println!("The console is at {url}/console");
        println!("Sign in with one of these keys. The data is deleted when you stop it.");
        market.keys.iter().for_each(|(who, key)| println!("  {who:<10} {key}"));
        tokio::spawn(async move {
            while market.buy(&url, rand::random_range(0..2)).await.is_ok() {
                tokio::time::sleep(SALE_EVERY).await;
            }
        });
        Ok(())
    };
    serve::run_until_signalled(options(&listen), announce).await
}

fn client(url: &str, key: &str) -> Result<Client> {
    Ok(Client::new(&Connection { server: url.parse()?, as_org: None })?.with_key(key))
}

/// Dates the sales back, more of them to recent days, so that the charts have a past to show.
fn spread_over_a_month(data_dir: &Path) -> Result<()> {
    let sql = format!(
        "BEGIN;
        WITH ages AS (SELECT seq AS of, 1.0 - seq * 1.0 / (SELECT max(seq) FROM settlements) AS age FROM settlements),
            shifts AS (SELECT of, CAST(age * (age + 1) / 2 * {DAYS} * {DAY_MS} AS INTEGER) AS ms FROM ages)
        UPDATE settlements SET created_ms = created_ms - ms, settled_ms = settled_ms - ms, delivery_ms = delivery_ms - ms, closed_ms = closed_ms - ms
            FROM shifts WHERE seq = of;
        UPDATE entries SET at_ms = (SELECT min(created_ms) - 1 FROM settlements) WHERE at_ms IS NOT NULL AND cause = 'deposit';
        UPDATE entries SET at_ms = created_ms FROM settlements WHERE at_ms IS NOT NULL AND cause != 'deposit' AND transfer = source;
        DELETE FROM tallies; DELETE FROM parties; DELETE FROM index_entries; UPDATE index_end SET seq = 0;
        INSERT OR IGNORE INTO unswept SELECT seq FROM settlements WHERE settled_ms IS NOT NULL; COMMIT"
    );
    Ok(rusqlite::Connection::open(data_dir.join("ledger.db"))?.execute_batch(&sql)?)
}

impl Market {
    async fn open(url: &str, data_dir: &Path) -> Result<Self> {
        let admin = client(url, &fs::read_to_string(data_dir.join("admin.key"))?)?;
        let ((_, publisher), (buyer_org, buyer)) =
            (new_org(&admin, "Sample publisher").await?, new_org(&admin, "Sample buyer").await?);
        admin
            .post(
                "/v1/ledger/deposits",
                json!({"org": buyer_org, "amount": "100", "ref": "sample"}),
            )
            .await?;
        let wallet = publisher
            .post("/v1/wallets", json!({"address": signer::throwaway()?.address().to_string()}))
            .await?;
        let mut listings = Vec::new();
        for (name, price, description) in LISTINGS {
            let listing = json!({"name": name, "price": price, "description": description, "wallet": wallet["id"], "upstream": "builtin:hello"});
            listings.push(text(&publisher.post("/v1/marketplace/listings", listing).await?, "id"));
        }
        let agent = buyer.post("/v1/iam/keys", json!({"name": "agent", "payOnly": true})).await?;
        let keys = [("publisher", publisher), ("buyer", buyer), ("admin", admin)]
            .map(|(who, client)| (who, client.api_key.unwrap_or_default()));
        Ok(Self { keys, agent_key: text(&agent, "apiKey"), signer: signer::throwaway()?, listings })
    }

    /// Returns the settlement id.
    async fn buy(&self, url: &str, listing: usize) -> Result<String> {
        self.buy_with(&client(url, &self.agent_key)?, listing).await
    }

    async fn buy_with(&self, agent: &Client, listing: usize) -> Result<String> {
        let ask =
            || agent.request(Method::GET, &farebox_plane::listing_path(&self.listings[listing]));
        let challenge = payer::message(ask().send().await?.headers(), x402::PAYMENT_REQUIRED)?
            .context("no challenge")?;
        let payment = Payer::new(self.signer.clone(), Usd::MAX).pay(agent, &challenge).await?;
        Ok(text(&agent.send(ask().header(x402::PAYMENT_SIGNATURE, payment)).await?, "settlement"))
    }

    async fn trade(&self, url: &str) -> Result<Vec<String>> {
        let (agent, mut rng, mut sales) =
            (client(url, &self.agent_key)?, StdRng::seed_from_u64(402), Vec::new());
        for _ in 0..25 {
            let listings = [0; 16].map(|_| [0, 0, 0, 1, 1, 1, 2][rng.random_range(0..7)]);
            sales.extend(
                try_join_all(listings.map(|listing| self.buy_with(&agent, listing))).await?,
            );
        }
        Ok(sales)
    }

    /// Adds what people do by hand: refunds, a payout and a budget.
    async fn correct(&self, url: &str, sales: &[String]) -> Result<()> {
        let (publisher, buyer) = (client(url, &self.keys[0].1)?, client(url, &self.keys[1].1)?);
        for id in sales.iter().rev().skip(2).step_by(45) {
            publisher
                .post(
                    &format!("/v1/x402/settlements/{id}/refunds"),
                    json!({"amount": "0.01", "ref": "sample"}),
                )
                .await?;
        }
        publisher
            .post(
                "/v1/ledger/payouts",
                json!({"amount": "10", "destination": "Sample bank account", "ref": "sample"}),
            )
            .await?;
        let agent: Value = client(url, &self.agent_key)?.get("/v1/iam/me").await?;
        buyer
            .post(
                "/v1/x402/budgets",
                json!({"subject": agent["keyId"], "perPayment": "0.50", "perDay": "5"}),
            )
            .await
            .map(drop)
    }
}
