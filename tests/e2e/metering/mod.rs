//! Sign-in, credits, rolling settlement and the paying SDK.

mod apis;
mod credits;
mod debts;
mod model;
mod other_apis;
mod providers;
mod sdk;
mod sign_in;
mod snippets;

use alloy_primitives::{eip191_hash_message, hex};
use farebox_wire::evm::Signer;

use self::model::Model;
use crate::harness::*;

const RECONCILE_OFTEN: &str = "[x402]\nreconcile_interval_ms = 100\n";
const PURCHASE: &str = "/credits/purchase/default";
const PAY_DEBT: &str = "/v1/metering/debts/payment";
const MODEL: &str = "/ai/small";
const NO_NODE: &str = "http://127.0.0.1:1";

fn prompt(content: &str) -> Value {
    json!({"messages": [{"role": "user", "content": content}]})
}

fn streamed(content: &str) -> Value {
    json!({"messages": prompt(content)["messages"], "stream": true})
}

/// A market in which the operator sells, for the seller, 50 credits for a cent, a node and a model.
struct Shop {
    m: Market,
    model: Model,
    /// The paths that edit the bundle, the node and the model.
    listings: Vec<String>,
}

impl Shop {
    async fn open(config: &str, node: &str) -> Self {
        Self::within(Market::with(config).await, node).await
    }

    async fn within(m: Market, node: &str) -> Self {
        let wallet = m.seller.api.get(&m.listing).await.ok()["wallet"].take();
        let mut shop = Self { m, model: Model::start().await, listings: Vec::new() };
        for mut listing in [
            json!({"kind": "bundle", "name": "default", "price": "0.01", "credits": 50}),
            json!({"kind": "rpc", "name": "eth/mainnet", "upstream": node, "weights": {"*": 1, "eth_getLogs": "20"}}),
            json!({"kind": "model", "name": "small", "upstream": shop.model.url, "inputPerMillion": "0.14", "outputPerMillion": "0.28", "upstreamModel": "Small-v1", "maxOutputTokens": 1000}),
        ] {
            listing["wallet"] = wallet.clone();
            let id = text(
                &shop.as_operator(Method::POST, "/v1/marketplace/listings", listing).await.ok()["id"],
            );
            shop.listings.push(format!("/v1/marketplace/listings/{id}"));
        }
        shop
    }

    async fn as_operator(&self, method: Method, path: &str, body: Value) -> Answer {
        self.m
            .farebox
            .admin
            .request(method, path)
            .header("x-org-id", &self.m.seller.id)
            .json(&body)
            .answer()
            .await
    }

    /// The buyer, with its API key.
    fn buyer(&self) -> Agent {
        Agent { api: self.m.buyer.api.clone(), signer: self.m.buyer.signer.clone() }
    }

    async fn signed_in(&self, signer: &Signer) -> Agent {
        let api = self.m.buyer.api.anonymous();
        let session =
            api.post("/v1/iam/sessions", signed(&message(&api, signer).await, signer)).await.ok();
        Agent { api: api.with_key(&text(&session["accessToken"])), signer: signer.clone() }
    }
}

struct Agent {
    api: Api,
    signer: Signer,
}

impl Agent {
    async fn sign(&self, path: &str, body: &Value) -> Payment {
        Payment::new(&self.api.post(path, body.clone()).await.challenge(), &self.signer)
    }

    fn paying(&self, path: &str, body: &Value, payment: &Payment) -> RequestBuilder {
        self.api
            .request(Method::POST, path)
            .json(body)
            .header("payment-signature", payment.header())
    }

    async fn buy(&self, path: &str, body: &Value) -> Answer {
        self.paying(path, body, &self.sign(path, body).await).answer().await
    }

    async fn credits(&self) -> Value {
        self.api.get("/v1/metering/credits").await.ok()["credits"].take()
    }

    /// Waits until the calls, oldest first, have these statuses and costs.
    async fn owes(&self, wanted: &[&str]) {
        eventually(async || {
            let debts = self.api.get("/v1/metering/debts").await.ok()["debts"].take();
            let found: Vec<_> = debts
                .as_array()
                .unwrap()
                .iter()
                .rev()
                .map(|debt| format!("{} {}", text(&debt["status"]), text(&debt["cost"])))
                .collect();
            (found == wanted).then_some(()).ok_or(format!("{found:?} is not {wanted:?}"))
        })
        .await;
    }
}

async fn message(api: &Api, signer: &Signer) -> String {
    text(
        &api.get(&format!("/v1/iam/messages?address={:#x}", signer.address())).await.ok()["message"],
    )
}

fn signed(message: &str, signer: &Signer) -> Value {
    json!({"message": message, "signature": hex::encode_prefixed(signer.sign(eip191_hash_message(message)))})
}
