//! `upto` on a chain, with the real USDC and Permit2.

use alloy_primitives::U256;
use alloy_sol_types::{SolCall, sol};
use farebox_wire::permit2::{PERMIT2, SignedPermit};

use super::*;

sol!(function invalidateUnorderedNonces(uint256, uint256););

async fn open(anvil: &Anvil, config: &str) -> Market {
    let m = anvil.market(&format!("{RECONCILE_OFTEN}{config}")).await;
    m.edit(json!({"scheme": "upto", "price": "0.05"})).await.ok();
    m
}

fn through(facilitator: &str, anvil: &Anvil) -> String {
    format!(
        "[[networks]]\nid = {SEPOLIA:?}\nfacilitator = {facilitator:?}\nrpc = {:?}",
        anvil.api.base
    )
}

async fn has_earned(anvil: &Anvil, m: &Market, micros: u64) {
    m.at_rest().await;
    assert_eq!(anvil.balance(m.seller.signer.address()).await, micros);
    assert_eq!(anvil.balance(m.buyer.signer.address()).await, 100 * CENT - micros);
}

async fn cancel(anvil: &Anvil, m: &Market, payment: &Payment) {
    let signed = SignedPermit::read(&serde_json::from_value(payment.0.clone()).unwrap()).unwrap();
    let nonce = signed.permit.nonce;
    let cancel = invalidateUnorderedNoncesCall::new((nonce >> 8, U256::ONE << nonce.byte(0)));
    anvil.call_as(m.buyer.signer.address(), PERMIT2, cancel.abi_encode()).await;
}

async fn draw(m: &Market, payment: &Payment, amount: &str) -> Value {
    let mut order = payment.order();
    order["paymentRequirements"]["amount"] = amount.into();
    m.buyer.api.post("/facilitator/settle", order).await.ok()
}

/// The buyer has no gas, and has never approved Permit2.
async fn stock_clients_pay(anvil: Anvil, config: &str) {
    let m = open(&anvil, config).await;
    m.buyer.buy(&m.url).await.fails(412, "permit2_allowance_required");
    for (client, stated, charged) in [
        ("upto_fetch.js", "0.003", "3000"),
        ("x402_requests.py", "0.004", "4000"),
        ("upto_fetch.js", "0.000126", "1000"),
        ("upto_fetch.js", "0", "0"),
    ] {
        m.upstream.steer("/", &[("x-set-x-farebox-charge", stated)]);
        let seen = buys(script(client).env("RPC", &anvil.api.base), &m.buyer, &m.url).await;
        assert_eq!(
            json!([seen["status"], seen["receipt"]["amount"]]),
            json!([200, charged]),
            "{seen}"
        );
        assert_eq!(seen["receipt"]["transaction"] == "", stated == "0");
    }
    m.upstream.steer("/", &[("x-charge-last", "0.002")]);
    let seen = buys(script("upto_fetch.js").env("RPC", &anvil.api.base), &m.buyer, &m.url).await;
    assert_eq!(seen["body"], "call 5 and the rest");
    has_earned(&anvil, &m, 10_000).await;
    let terms = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge();
    assert_eq!(terms["accepts"][0]["extra"]["minAmount"], "1000");
}

#[tokio::test]
async fn stock_clients_pay_through_our_facilitator() {
    let anvil = Anvil::with_permits().await;
    let config = anvil.own(&anvil.api.base);
    stock_clients_pay(anvil, &config).await;
}

#[tokio::test]
async fn stock_clients_pay_through_the_official_facilitator() {
    let anvil = Anvil::with_permits().await;
    let official = anvil.official_facilitator().await;
    let config = through(&official.url, &anvil);
    stock_clients_pay(anvil, &config).await;
}

#[tokio::test]
async fn the_official_server_settles_a_charge_through_our_facilitator() {
    let anvil = Anvil::with_permits().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let (facilitator, payee) =
        (format!("{}/facilitator", m.farebox.admin.base), m.seller.signer.address());
    let server = Process::start(script("upto_seller.js").arg(facilitator).arg(payee.to_string()))
        .await
        .unwrap();
    for charge in ["7000", "0"] {
        let url = format!("{}/{charge}", server.url);
        let seen = buys(script("upto_fetch.js").env("RPC", &anvil.api.base), &m.buyer, &url).await;
        assert_eq!(
            json!([seen["status"], seen["receipt"]["amount"]]),
            json!([200, charge]),
            "{seen}"
        );
    }
    has_earned(&anvil, &m, 7_000).await;
    assert_eq!(anvil.relayed().await, 1);
}

#[tokio::test]
async fn our_facilitator_draws_on_a_permit_once_and_never_past_its_maximum() {
    let anvil = Anvil::with_permits().await;
    let m = open(&anvil, &anvil.own(&anvil.api.base)).await;
    anvil.approve_permit2(m.buyer.signer.address()).await;
    let payment = m.buyer.sign(&m.url).await;
    let settle = async |amount| draw(&m, &payment, amount).await;
    assert_eq!(
        settle("50001").await["errorReason"],
        "invalid_upto_evm_payload_settlement_exceeds_amount"
    );
    let first = settle("2000").await;
    assert_eq!((&first["success"], &first), (&json!(true), &settle("2000").await));
    assert_eq!(settle("3000").await["errorReason"], "duplicate_settlement");
    has_earned(&anvil, &m, 2_000).await;
}

#[tokio::test]
async fn a_lost_answer_is_found_on_the_chain_and_a_cancelled_permit_is_not_mistaken_for_it() {
    let anvil = Anvil::with_permits().await;
    let official = anvil.official_facilitator().await;
    let relay = Relay::to(&official.url).await;
    let m = open(&anvil, &through(&relay.url, &anvil)).await;
    let payer = m.buyer.signer.address();
    anvil.approve_permit2(payer).await;
    m.upstream.steer("/", &[("x-set-x-farebox-charge", "0.002")]);
    let (cancelled, paid) = (m.buyer.sign(&m.url).await, m.buyer.sign(&m.url).await);

    relay.on("settle", Reaction::Say(500, "lost".into()));
    assert_eq!(m.buyer.pay(&m.url, &cancelled).await.status, 200);
    cancel(&anvil, &m, &cancelled).await;
    relay.on("settle", Reaction::Drop);
    assert_eq!(m.buyer.pay(&m.url, &paid).await.status, 200);
    rows(&m, 1, "payment = 'cleared' AND captured = 2000").await;

    // The other's transfer is for the same amount, between the same two.
    anvil.api.node("evm_increaseTime", json!([1000])).await;
    anvil.api.node("evm_mine", json!([])).await;
    rows(&m, 1, "payment = 'refused'").await;
    has_earned(&anvil, &m, 2_000).await;
}

#[tokio::test]
async fn a_buyer_who_cancels_a_permit_or_draws_on_it_is_served_only_for_the_whole_charge() {
    let anvil = Anvil::with_permits().await;
    let m = open(&anvil, &anvil.own(&anvil.api.base)).await;
    anvil.approve_permit2(m.buyer.signer.address()).await;
    for (calls, drawn, status) in [(1, None, 402), (2, Some("1000"), 402), (3, Some("50000"), 200)]
    {
        let payment = m.buyer.sign(&m.url).await;
        m.upstream.hold();
        let answer = tokio::spawn(m.buyer.paying(&m.url, &payment).answer());
        m.upstream.called(calls).await;
        match drawn {
            None => cancel(&anvil, &m, &payment).await,
            Some(amount) => assert_eq!(draw(&m, &payment, amount).await["success"], true),
        }
        m.upstream.release();
        assert_eq!(answer.await.unwrap().status, status);
    }
    has_earned(&anvil, &m, 51_000).await;
}

#[tokio::test]
async fn no_more_is_at_risk_than_the_caps_allow_or_an_approval_covers() {
    let anvil = Anvil::with_permits().await;
    let config = format!("max_unpaid_per_payer = '0.05'\n{}", anvil.own(&anvil.api.base));
    let m = open(&anvil, &config).await;
    anvil.approve_permit2(m.buyer.signer.address()).await;
    m.upstream.redirect("/old", "307", "/new");
    let (first, second) = (m.buyer.sign(&m.at("/old")).await, m.buyer.sign(&m.url).await);
    assert_eq!(m.buyer.pay(&m.at("/old"), &first).await.status, 307);
    m.upstream.hold();
    let served = tokio::spawn(m.buyer.paying(&m.url, &second).answer());
    m.upstream.called(2).await;
    m.buyer.pay(&m.at("/new"), &first).await.fails(503, "too_much_unpaid");
    m.upstream.release();
    served.await.unwrap().paid();

    let terms = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge();
    let approval = json!({
        "from": m.buyer.signer.address(), "asset": terms["accepts"][0]["asset"], "spender": PERMIT2,
        "amount": "50000", "nonce": "0", "deadline": "1700000000", "signature": format!("0x{}1b", "11".repeat(64)), "version": "1",
    });
    let brief = Payment::new(&terms, &m.buyer.signer)
        .edited(|it| it["extensions"] = json!({"eip2612GasSponsoring": {"info": approval}}));
    m.buyer.pay(&m.url, &brief).await.rechallenges("permit2_deadline_expired");

    m.edit(json!({"price": "0.06"})).await.ok();
    m.buyer.buy(&m.url).await.fails(402, "maximum_too_high");
}

#[tokio::test]
async fn a_chain_without_the_proxy_is_not_offered() {
    let anvil = Anvil::start().await;
    let m = open(&anvil, &anvil.own(&anvil.api.base)).await;
    let accepts = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge()["accepts"].take();
    assert_eq!(json!([accepts[0]["network"], accepts[1]]), json!(["eip155:36963", null]));
}
