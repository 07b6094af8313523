//! Payments as real wallets and hand-written clients sign them.

use alloy_primitives::{U256, hex};

use super::*;

fn with_signature(payment: &Payment, write: fn(Vec<u8>) -> String) -> Payment {
    let signature = write(payment.transfer().signature);
    payment.edited(|payment| payment["payload"]["signature"] = signature.into())
}

fn bare_v(mut signature: Vec<u8>) -> String {
    signature[64] -= 27;
    hex::encode_prefixed(signature)
}

fn compact(mut signature: Vec<u8>) -> String {
    signature[32] |= (signature[64] - 27) << 7;
    hex::encode_prefixed(&signature[..64])
}

/// A market on the ledger, one with its own facilitator, and one with the official one.
async fn markets(anvil: &Anvil, official: &Process) -> [Market; 3] {
    let stranger = format!("[[networks]]\nid = {SEPOLIA:?}\nfacilitator = {:?}", official.url);
    [
        Market::open().await,
        anvil.market(&anvil.own(&anvil.api.base)).await,
        anvil.market(&stranger).await,
    ]
}

#[tokio::test]
async fn each_encoding_of_a_signature_pays_and_its_twin_buys_nothing_more() {
    let anvil = Anvil::start().await;
    let official = anvil.official_facilitator().await;
    for m in markets(&anvil, &official).await {
        for write in [bare_v, compact, hex::encode] {
            let usual = m.buyer.sign(&m.url).await;
            m.buyer.pay(&m.url, &with_signature(&usual, write)).await.paid();
            m.leases_end().await;
            m.buyer.pay(&m.url, &usual).await.is_spent(&usual.id());
        }
        let trimmed = m.buyer.sign(&m.url).await.edited(|payment| {
            let extra = payment["accepted"]["extra"].take();
            payment["accepted"]["extra"] =
                json!({"name": extra["name"], "version": extra["version"]});
        });
        m.buyer.pay(&m.url, &trimmed).await.paid();
        assert_eq!(m.upstream.count(), 4);
    }
}

#[tokio::test]
async fn a_signature_with_a_bare_v_links_an_address() {
    let m = Market::open().await;
    let proof = bare_v(hex::decode(m.buyer.signer.link_proof(&m.buyer.id)).unwrap());
    let wallet = json!({"address": m.buyer.signer.address().to_string(), "proof": proof});
    m.buyer.api.post("/v1/wallets", wallet).await.ok();
    Org { api: m.buyer.api.anonymous(), ..m.buyer }.buy(&m.url).await.paid();
}

#[tokio::test]
async fn a_payment_that_is_valid_from_now_is_served_once_a_block_is_newer() {
    let anvil = Anvil::start().await;
    let official = anvil.official_facilitator().await;
    let markets = markets(&anvil, &official).await;
    anvil.api.node("evm_setIntervalMining", json!([2])).await;
    let buy = async |m: &Market, lead_secs: u64| {
        let now_secs = farebox_kit::Clock::system().wall_ms() as u64 / 1000;
        let payment = m.buyer.sign(&m.url).await;
        let payment = payment.resigned(&m.buyer.signer, |signed| {
            signed.validAfter = U256::from(now_secs + lead_secs)
        });
        m.buyer.pay(&m.url, &payment).await.paid();
    };
    // The second signer's clock is ahead of ours.
    futures_util::future::join_all(markets.iter().flat_map(|m| [buy(m, 0), buy(m, 2)])).await;
}
