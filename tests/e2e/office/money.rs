//! Money in and out of the ledger.

use super::*;

const TOP_UP: &str = "/top-up/usdc?amount=0.60";

#[tokio::test]
async fn a_top_up_is_off_by_default_never_paid_from_the_ledger_and_credited_once_through_a_crash() {
    let anvil = Anvil::start().await;
    let mut m = Market::with(&format!(
        "[x402]\nreconcile_interval_ms = 100\n{}",
        anvil.own(&anvil.api.base)
    ))
    .await;
    let (admin, operator) = (m.farebox.admin.clone(), new_signer().address());
    anvil.mint(m.buyer.signer.address(), 200 * CENT).await;
    m.buyer.api.post(TOP_UP, json!({})).await.fails(404, "not_found");
    let wallet = admin.post("/v1/wallets", json!({"address": operator.to_string()})).await.ok();
    let listing = |rails: Value| json!({"kind": "topup", "name": "usdc", "wallet": wallet["id"], "rails": rails});
    for rails in [json!([]), json!(["ledger", SEPOLIA])] {
        admin.post("/v1/marketplace/listings", listing(rails)).await.fails(400, "invalid_request");
    }
    admin.post("/v1/marketplace/listings", listing(json!([SEPOLIA]))).await.ok();
    m.buyer.api.post("/top-up/usdc?amount=0.001", json!({})).await.fails(400, "invalid_request");
    m.buyer.api.anonymous().post(TOP_UP, json!({})).await.fails(401, "unauthorized");

    let (api, terms) =
        (m.buyer.api.clone(), m.buyer.api.request(Method::POST, TOP_UP).answer().await.challenge());
    assert_eq!(terms["accepts"].as_array().unwrap().len(), 1);
    let paying = |payment: &Payment| {
        api.request(Method::POST, TOP_UP).header("payment-signature", payment.header())
    };
    let payment = Payment::new(&terms, &m.buyer.signer);
    assert_eq!(served(&join_all((0..20).map(|_| paying(&payment).answer())).await), 1);
    m.buyer.has("1.60", "0.00").await;

    m.farebox.break_table("deposits");
    tokio::spawn(paying(&payment.another(&m.buyer.signer)).try_answer());
    until("the settlement", || {
        m.farebox.count("ledger", "settlements WHERE settled_ms IS NOT NULL") == 2
    })
    .await;
    m.farebox.kill().await;
    m.farebox.mend("deposits");
    m.farebox.restart().await;
    m.at_rest().await;
    assert_eq!(
        (available(&api).await, available(&admin).await, anvil.balance(operator).await),
        (json!("2.20"), json!("0.00"), 120 * CENT)
    );
    assert!(
        admin
            .post(
                &format!("/v1/x402/settlements/{}/refunds", payment.id()),
                json!({"amount": "0.60", "ref": "a"})
            )
            .await
            .fails(409, "conflict")
            .contains("payout")
    );
}

#[tokio::test]
async fn a_payout_holds_its_money_until_the_operator_records_or_rejects_it() {
    let m = Market::open().await;
    let (org, admin) = (&m.buyer.api, &m.farebox.admin);
    let request = |amount: &str, reference: usize| {
        org.post(
            "/v1/ledger/payouts",
            json!({"amount": amount, "destination": "a bank", "ref": reference.to_string()}),
        )
    };
    let answers = join_all((0..20).map(|number| request("0.40", number))).await;
    let held: Vec<_> =
        answers.iter().filter(|answer| answer.status == 200).map(Answer::json).collect();
    assert_eq!(held.len(), 2);
    let reference = text(&held[0]["ref"]).parse().unwrap();
    assert_eq!(request("0.4", reference).await.ok(), held[0]);
    request("0.1", reference).await.fails(409, "conflict");
    assert_eq!(
        org.get("/v1/ledger/balance").await.ok(),
        json!({"available": "0.20", "pending": "0.00", "reserved": "0.80"})
    );
    assert_eq!(
        admin.get("/v1/ledger/payouts/waiting").await.ok()["payouts"].as_array().unwrap().len(),
        2
    );

    for (payout, outcome, other) in [(&held[0], "paid", "rejected"), (&held[1], "rejected", "paid")]
    {
        let (path, decision) = (
            format!("/v1/ledger/payouts/{}/decision", text(&payout["id"])),
            |outcome| json!({"outcome": outcome, "note": "n"}),
        );
        org.post(&path, decision(outcome)).await.fails(403, "forbidden");
        assert_eq!(
            served(&join_all((0..5).map(|_| admin.post(&path, decision(outcome)))).await),
            5
        );
        admin.post(&path, decision(other)).await.fails(409, "conflict");
    }
    m.buyer.has("0.60", "0.00").await;
    assert_eq!(m.seller.api.get("/v1/ledger/payouts").await.ok(), json!({"payouts": []}));
    m.farebox.books_balance().await;
}
