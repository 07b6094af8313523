//! Passes: one payment opens a listing to its signer for a time.

use alloy_primitives::{eip191_hash_message, hex};
use farebox_wire::{
    evm::Signer,
    x402::{encode_header, sign_in_with_x::Proof},
};
use futures_util::future::join_all;

use crate::harness::*;

const ONE_PAYMENT: [&str; 4] = ["proof 402", "payment 200", "proof 200", "proof 200"];

async fn selling_passes(m: Market) -> Market {
    m.edit(json!({"accessSeconds": 3600})).await.ok();
    m
}

/// A proof by `signer` for the challenge of `url`.
async fn prove(m: &Market, url: &str, signer: &Signer) -> String {
    proof(m.buyer.api.anonymous().at(Method::GET, url).answer().await.challenge(), signer)
}

pub fn proof(mut terms: Value, signer: &Signer) -> String {
    let mut proof = terms["extensions"]["sign-in-with-x"]["info"].take();
    proof["address"] = signer.address().to_string().into();
    (proof["chainId"], proof["signature"]) = (json!("eip155:36963"), json!(""));
    let message =
        Proof::from_header(&encode_header(&proof.to_string())).unwrap().message().unwrap();
    proof["signature"] = hex::encode_prefixed(signer.sign(eip191_hash_message(message))).into();
    encode_header(&proof.to_string())
}

async fn show(m: &Market, url: &str, proof: &str) -> Answer {
    m.buyer.api.anonymous().at(Method::GET, url).header("sign-in-with-x", proof).answer().await
}

async fn read(m: &Market, signer: &Signer) -> Answer {
    show(m, &m.url, &prove(m, &m.url, signer).await).await
}

#[tokio::test]
async fn the_stock_client_pays_once_and_reads_twice_through_a_redirect() {
    let m = selling_passes(Market::open().await).await;
    m.upstream.redirect("/old", "307", "/new");
    let seen = stock_client("pass_holder.js", &m.buyer, &m.at("/old")).await;
    assert_eq!(seen["tries"], json!(ONE_PAYMENT));
    let told = m.upstream.last();
    assert_eq!((m.upstream.count(), told.target.as_str()), (6, "/new"));
    assert_eq!(told.headers["x-farebox-from"], m.buyer.signer.address().to_string());
    assert_eq!(told.headers["x-farebox-payer"], m.buyer.id);
    assert!(!told.headers.contains_key("sign-in-with-x"));
    for path in ["/old", "/new"] {
        assert_eq!(show(&m, &m.at(path), &text(&seen["proofs"][2])).await.status, 402);
    }
    m.has_sold(1).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_pass_is_bought_and_shown_on_an_evm_chain_and_on_solana() {
    let anvil = Anvil::start().await;
    let m = selling_passes(anvil.market(&anvil.own(&anvil.api.base)).await).await;
    assert_eq!(stock_client("pass_holder.js", &m.buyer, &m.url).await["tries"], json!(ONE_PAYMENT));
    anvil.has_sold(&m, 1).await;

    let node = SolanaNode::start().await;
    let m = selling_passes(node.market(&node.own(&node.process.url)).await).await;
    let mut client = script("pass_holder.js");
    client
        .env("URL", &m.url)
        .env("RPC", &node.process.url)
        .env("PRIVATE_KEY", m.buyer.secret.to_string());
    assert_eq!(succeeds(&mut client).await.parse::<Value>().unwrap()["tries"], json!(ONE_PAYMENT));
    assert_eq!(m.upstream.last().headers["x-farebox-from"], solana_address(&m.buyer));
    node.has_sold(&m, 1).await;
}

#[tokio::test]
async fn a_proof_works_once_only_here_and_only_for_the_holder() {
    let m = selling_passes(Market::open().await).await;
    let (other, holder) = (m.list(json!({"accessSeconds": 60})).await, &m.buyer.signer);
    let id = m.buyer.buy(&m.url).await.paid();
    read(&m, &new_signer()).await.rechallenges("no_pass");
    show(&m, &other, &prove(&m, &other, holder).await).await.rechallenges("no_pass");
    show(&m, &m.url, &prove(&m, &other, holder).await).await.rechallenges("invalid_siwx_nonce");
    show(&m, &m.url, "not a proof").await.rechallenges("invalid_siwx_payload");
    let stranger = new_signer();
    let forged =
        farebox_wire::x402::decode_header(prove(&m, &m.url, &stranger).await.as_bytes()).unwrap();
    let forged = String::from_utf8(forged)
        .unwrap()
        .replace(&stranger.address().to_string(), &holder.address().to_string());
    show(&m, &m.url, &encode_header(&forged)).await.rechallenges("invalid_siwx_signature");

    let proof = prove(&m, &m.url, holder).await;
    let mut answers = join_all((0..20).map(|_| show(&m, &m.url, &proof))).await;
    answers.retain(|answer| answer.status != 402);
    assert_eq!((answers.len(), answers[0].status, m.upstream.count()), (1, 200, 2));
    assert_eq!(answers[0].header("x-farebox-pass"), Some(&*id));
    assert!(answers[0].header("cache-control").unwrap().contains("private"));
    assert_eq!(
        answers[0].header("x-farebox-pass-until"),
        m.buyer.receipt(&id).await.ok()["passUntil"].as_str()
    );
    m.at_rest().await;
}

#[tokio::test]
async fn a_client_that_can_only_pay_is_charged_once_even_if_its_first_request_fails() {
    let m = selling_passes(Market::open().await).await;
    let first = m.buyer.sign(&m.url).await;
    let send = |_| {
        m.buyer.paying(&m.url, &first.another(&m.buyer.signer)).header("x-status", 500).answer()
    };
    assert!(join_all((0..20).map(send)).await.iter().all(|answer| answer.status == 500));
    assert_eq!(m.buyer.pay(&m.url, &first).await.status, 200);
    assert_eq!(m.buyer.pay(&m.url, &first).await.status, 402);
    m.has_sold(1).await;

    // A pass outlasts a new price, and the end of its sale.
    m.edit(json!({"accessSeconds": 0, "price": "0.02"})).await.ok();
    assert_eq!(
        (m.buyer.buy(&m.url).await.status, read(&m, &m.buyer.signer).await.status),
        (200, 200)
    );
    m.has_sold(1).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_refund_or_its_time_ends_a_pass_and_the_next_payment_buys_another() {
    let m = selling_passes(Market::open().await).await;
    let id = m.buyer.buy(&m.url).await.paid();
    m.seller.refund(&id, PRICE, "sorry").await.ok();
    read(&m, &m.buyer.signer).await.rechallenges("no_pass");

    m.edit(json!({"accessSeconds": 1})).await.ok();
    m.buyer.buy(&m.url).await.paid();
    let ended = async || {
        Some(read(&m, &m.buyer.signer).await).filter(|it| it.status != 200).ok_or("it lasts".into())
    };
    eventually(ended).await.rechallenges("no_pass");
    m.buyer.buy(&m.url).await.paid();
    m.has_sold(2).await;
    m.at_rest().await;
    for fields in [
        json!({"pathPrices": {"/dear": "1"}}),
        json!({"flow": "authorization"}),
        json!({"rails": ["crawler"]}),
    ] {
        m.edit(fields).await.fails(400, "invalid_request");
    }
}
