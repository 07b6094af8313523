//! `farebox demo`: a whole sale, against a real server in a temporary folder.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use farebox::{Host, Options};
use farebox_wire::x402;
use reqwest::Response;
use serde_json::json;

use super::{
    client::{Client, Connection, text},
    payer::{self, Payer},
    signer, table,
};

const PRICE: &str = "0.01";

pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let host = Host::start(Options::new(folder.path(), "127.0.0.1:0")).await?;
    let shown = show(&host.url(), folder.path()).await;
    host.stop().await;
    shown
}

async fn show(url: &str, data_dir: &Path) -> Result<()> {
    let client = Client::new(&Connection { server: url.parse()?, as_org: None })?;
    let admin = client.with_key(&fs::read_to_string(data_dir.join("admin.key"))?);
    let (_, seller) = new_org(&admin, "seller").await?;
    let (buyer_org, buyer) = new_org(&admin, "buyer").await?;

    let wallet = seller
        .post("/v1/wallets", json!({"address": signer::throwaway()?.address().to_string()}))
        .await?;
    let listing = json!({"name": "hello", "price": PRICE, "wallet": wallet["id"], "upstream": "builtin:hello"});
    let url = text(&seller.post("/v1/marketplace/listings", listing).await?, "url");
    println!("1. A seller lists a resource at {PRICE} USD:\n{url}");

    let signer = signer::throwaway()?;
    let address = signer.address().to_string();
    admin
        .post("/v1/ledger/deposits", json!({"org": buyer_org, "amount": "1.00", "ref": "demo"}))
        .await?;
    buyer
        .post("/v1/wallets", json!({"address": address, "proof": signer.link_proof(&buyer_org)}))
        .await?;
    println!("\n2. A buyer is credited 1.00 USD, and links a signing key:\n{address}");

    let unpaid = expect(client.http.get(&url).send().await?, 402)?;
    let challenge =
        payer::message(unpaid.headers(), x402::PAYMENT_REQUIRED)?.context("no challenge")?;
    println!("\n3. The buyer asks, and gets {} with this challenge:", unpaid.status());
    table::print(&challenge["accepts"][0], &[], false)?;

    let payment = Payer::new(signer, PRICE.parse()?).pay(&client, &challenge).await?;
    let pay = || client.http.get(&url).header(x402::PAYMENT_SIGNATURE, &payment).send();
    let paid = expect(pay().await?, 200)?;
    let settled = payer::message(paid.headers(), x402::PAYMENT_RESPONSE)?.context("no receipt")?;
    println!(
        "\n4. The buyer signs those terms, asks again, and gets {}:\n{}",
        paid.status(),
        paid.text().await?
    );

    let replay = expect(pay().await?, 402)?;
    println!(
        "\n5. A replay of the same payment is refused with {}:\n{}",
        replay.status(),
        replay.text().await?
    );

    println!("\n6. The receipt:");
    table::print(
        &buyer.get(&format!("/v1/x402/settlements/{}", text(&settled, "transaction"))).await?,
        &[],
        false,
    )?;

    println!("\n7. The balances, after one charge:");
    // The seller is credited just after the buyer has the answer.
    for _ in 0..100 {
        if seller.get("/v1/ledger/balance").await?["available"] == PRICE {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let mut balances = Vec::new();
    for (name, org) in [("buyer", &buyer), ("seller", &seller)] {
        let balance = org.get("/v1/ledger/balance").await?;
        balances.push(
            json!({"org": name, "available": balance["available"], "pending": balance["pending"]}),
        );
    }
    table::print(&json!({"balances": balances}), &[], false)
}

pub async fn new_org(admin: &Client, name: &str) -> Result<(String, Client)> {
    let org = admin.post("/v1/iam/orgs", json!({"name": name})).await?;
    Ok((text(&org, "id"), admin.with_key(&text(&org, "apiKey"))))
}

fn expect(response: Response, status: u16) -> Result<Response> {
    ensure!(
        response.status() == status,
        "expected {status}, but the server answered {}",
        response.status()
    );
    Ok(response)
}
