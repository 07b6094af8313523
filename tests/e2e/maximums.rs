//! `upto` on the ledger: the buyer signs a maximum, and pays what the seller states.

use futures_util::future::join_all;

use crate::harness::*;

/// A market whose listing costs up to ten cents.
async fn open(config: &str) -> Market {
    let m = Market::with(config).await;
    m.edit(json!({"scheme": "upto", "price": "0.10"})).await.ok();
    m
}

fn charging(m: &Market, payment: &Payment, charge: &str) -> RequestBuilder {
    m.buyer.paying(&m.url, payment).header("x-set-x-farebox-charge", charge)
}

async fn balance(org: &Org) -> Value {
    org.api.get("/v1/ledger/balance").await.ok()
}

#[tokio::test]
async fn stock_clients_sign_a_maximum_and_pay_the_charge() {
    let m = open("").await;
    m.upstream.steer("/", &[("x-set-x-farebox-charge", "0.003")]);
    for client in ["upto_fetch.js", "x402_requests.py"] {
        let seen = stock_client(client, &m.buyer, &m.url).await;
        assert_eq!(
            json!([seen["status"], seen["receipt"]["amount"]]),
            json!([200, "3000"]),
            "{seen}"
        );
    }
    let key = m.buyer.auto_paying("1").await;
    m.edit(json!({"price": "0.05"})).await.ok();
    assert_eq!(
        key.at(Method::GET, &m.url).answer().await.decoded("payment-response")["amount"],
        "3000"
    );
    assert_eq!(m.upstream.last().headers["x-farebox-maximum"], "0.05");
    m.buyer.has("0.991", "0.00").await;
    m.seller.has("0.009", "0.00").await;
    m.at_rest().await;
}

#[tokio::test]
async fn zero_is_free_and_too_much_or_no_amount_is_the_maximum() {
    let m = open("").await;
    for (stated, charged) in
        [("0", "0.00"), ("3e-05", "0.00003"), ("0.2", "0.10"), ("lots", "0.10"), ("-1", "0.10")]
    {
        let payment = m.buyer.sign(&m.url).await;
        let answer = charging(&m, &payment, stated).answer().await;
        assert_eq!(answer.paid().is_empty(), stated == "0");
        assert_eq!(answer.header("x-farebox-charge"), None);
        let receipt = m.buyer.receipt(&payment.id()).await.ok();
        assert_eq!(
            json!([receipt["amount"], receipt["maxAmount"], receipt["status"]]),
            json!([charged, "0.10", "settled"])
        );
        m.leases_end().await;
        m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
    }
    m.buyer.buy(&m.url).await.paid();
    let failed =
        charging(&m, &m.buyer.sign(&m.url).await, "0.01").header("x-status", 500).answer().await;
    assert_eq!((failed.status, failed.header("x-farebox-charge")), (500, None));
    m.buyer.has("0.59997", "0.00").await;
    for cause in ["its charge is not an amount", "it states no charge"] {
        until(cause, || m.farebox.log().contains(cause)).await;
    }
    m.at_rest().await;
}

#[tokio::test]
async fn fees_splits_refunds_totals_and_budgets_go_by_the_charge() {
    let m = open("[marketplace]\nfee_percent = '10'").await;
    let partner = Org::create(&m.farebox.admin, "0").await;
    m.edit(json!({"splits": {&partner.id: "50"}})).await.ok();
    m.buyer.link().await;
    let budget = json!({"subject": m.buyer.signer.address().to_string(), "perDay": "0.13"});
    m.buyer.api.post("/v1/x402/budgets", budget).await.ok();
    let buy = async || charging(&m, &m.buyer.sign(&m.url).await, "0.02").answer().await;
    let id = buy().await.paid();
    buy().await.paid();
    // Four cents are spent, and the next maximum would not fit beside them.
    buy().await.fails(402, "budget_exceeded");
    m.seller.has("0.018", "0.00").await;
    partner.has("0.018", "0.00").await;
    let shares = m.seller.receipt(&id).await.ok()["shares"].take();
    assert_eq!(json!([shares[0]["amount"], shares[1]["amount"]]), json!(["0.002", "0.009"]));

    m.at_rest().await;
    assert!(m.seller.refund(&id, "0.021", "too much").await.status >= 400);
    assert_eq!(m.seller.refund(&id, "0.02", "all").await.ok()["status"], "refunded");
    m.buyer.has("0.98", "0.00").await;
    eventually(async || {
        let gross = m.farebox.sql("ledger", "SELECT sum(gross) FROM tallies WHERE role = 'payee'");
        m.seller.api.get("/v1/x402/totals?role=payee").await;
        (gross == ["40000"]).then_some(()).ok_or(format!("{gross:?}"))
    })
    .await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_hundred_maximums_at_once_against_a_balance_for_ten_hold_just_ten() {
    let m = open("").await;
    let terms = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge();
    m.upstream.hold();
    let sent =
        (0..100).map(|_| charging(&m, &Payment::new(&terms, &m.buyer.signer), "0.03").answer());
    let sent: Vec<_> = sent.map(tokio::spawn).collect();
    until("ninety refusals", || sent.iter().filter(|it| it.is_finished()).count() == 90).await;
    assert_eq!(
        balance(&m.buyer).await,
        json!({"available": "0.00", "pending": "0.00", "reserved": "1.00"})
    );
    m.upstream.release();
    let answers: Vec<_> = join_all(sent).await.into_iter().map(Result::unwrap).collect();
    answers
        .iter()
        .filter(|it| it.status != 200)
        .for_each(|it| it.rechallenges("insufficient_funds"));
    assert_eq!(m.upstream.count(), 10);
    m.buyer.has("0.70", "0.00").await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_stream_is_charged_its_trailer_past_its_lease_and_after_a_hang_up() {
    let mut m = open(RENEWED).await;
    m.farebox.restart_with(|it| it.replace("idle_timeout_ms = 3000", "")).await;
    for hangs_up in [false, true] {
        let payment = m.buyer.sign(&m.url).await;
        m.upstream.hold();
        let request = m.buyer.paying(&m.url, &payment).header("x-charge-last", "0.02");
        let request = request.header("te", "trailers").header("idempotency-key", payment.id());
        let again = request.try_clone().unwrap();
        let stream = Some(request.send().await.unwrap()).filter(|_| !hangs_up);
        let renewed = "settlements WHERE payment = 'unsent' AND version > 1";
        until("a renewal", || m.farebox.count("ledger", renewed) == 1).await;
        assert_eq!(balance(&m.buyer).await["reserved"], "0.10");
        m.upstream.release();
        if let Some(stream) = stream {
            assert_eq!(stream.text().await.unwrap(), "call 1 and the rest");
            assert_eq!(m.buyer.receipt(&payment.id()).await.ok()["amount"], "0.02");
        }
        m.at_rest().await;
        let kept = again.answer().await;
        assert!(
            kept.body.ends_with("and the rest")
                && kept.decoded("payment-response")["amount"] == "20000"
        );
    }
    m.buyer.has("0.96", "0.00").await;
}

#[tokio::test]
async fn a_stream_that_breaks_or_is_lost_in_a_crash_costs_nothing() {
    let mut m = open("").await;
    let broken = m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).header("x-break", 1);
    assert!(broken.try_answer().await.is_err());
    m.has_sold(0).await;

    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let _stream =
        m.buyer.paying(&m.url, &payment).header("x-charge-last", "0.02").send().await.unwrap();
    m.farebox.kill().await;
    m.farebox.restart().await;
    m.has_sold(0).await;
    m.buyer.pay(&m.url, &payment).await.rechallenges("invalid_transaction_state");
    m.at_rest().await;
}

#[tokio::test]
async fn a_redirect_costs_nothing_and_its_target_states_the_charge() {
    let m = open(QUICK).await;
    m.upstream.redirect("/old", "307", "/new");
    m.upstream.steer("/new", &[("x-set-x-farebox-charge", "0.01")]);
    let seen = stock_client("upto_fetch.js", &m.buyer, &m.at("/old")).await;
    assert_eq!(json!([seen["status"], seen["receipt"]["amount"]]), json!([200, "10000"]), "{seen}");
    assert_eq!(m.buyer.buy(&m.at("/old")).await.status, 307);
    m.at_rest().await;
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_redirect_that_states_a_charge_never_makes_its_target_free() {
    let m = open("").await;
    m.upstream.redirect("/old", "307", "/new");
    m.upstream.steer("/new", &[("x-set-x-farebox-charge", "0.01")]);
    for (stated, target) in [("0", 200), ("0.001", 402)] {
        let payment = m.buyer.sign(&m.at("/old")).await;
        let moved =
            m.buyer.paying(&m.at("/old"), &payment).header("x-set-x-farebox-charge", stated);
        assert_eq!(moved.answer().await.status, 307);
        assert_eq!(m.buyer.pay(&m.at("/new"), &payment).await.status, target);
    }
    m.buyer.has("0.989", "0.00").await;
}

#[tokio::test]
async fn a_service_that_cannot_state_a_charge_is_not_paid_the_maximum() {
    let m = open("").await;
    m.buyer.link().await;
    let payment = m.buyer.sign(&m.url).await.header();
    let call = json!({"resource": m.listing_id(), "payment": payment, "willComplete": true});
    let reply = m.seller.api.post("/v1/x402/settle", call).await.ok();
    assert_eq!(reply["refusal"]["reason"], "cannot_state_charge");
    m.has_sold(0).await;
}

#[tokio::test]
async fn only_a_permit_for_these_very_terms_is_taken() {
    let m = open("").await;
    let terms = m.buyer.api.at(Method::GET, &m.url).answer().await;
    assert!(
        terms.fails(402, "payment_required").contains("up to 0.10")
            && terms.header("www-authenticate").is_none()
    );
    let other = new_signer().address().to_string();
    for (member, value, reason) in [
        ("/amount", json!("99999"), "permit2_amount_mismatch"),
        ("/payTo", json!(other), "invalid_permit2_recipient_mismatch"),
        ("/asset", json!(other), "permit2_token_mismatch"),
        ("/extra/facilitatorAddress", json!(other), "upto_facilitator_mismatch"),
        ("/maxTimeoutSeconds", json!(60), "permit2_deadline_expired"),
        ("/network", json!("eip155:1"), "invalid_exact_evm_payload_signature"),
    ] {
        let mut changed = terms.challenge();
        *changed["accepts"][0].pointer_mut(member).unwrap() = value;
        let payment = Payment::new(&changed, &m.buyer.signer)
            .edited(|it| it["accepted"] = terms.challenge()["accepts"][0].take());
        m.buyer.pay(&m.url, &payment).await.rechallenges(reason);
    }
    for fields in [json!({"rails": ["crawler"]}), json!({"accessSeconds": 60})] {
        m.edit(fields).await.fails(400, "invalid_request");
    }
    assert_eq!(m.upstream.count(), 0);
    m.has_sold(0).await;
}
