use farebox_kit::clock::{DAY_MS, day_of, rfc3339};

use super::*;

const BUDGETS: &str = "/v1/x402/budgets";

#[tokio::test]
async fn of_100_payments_at_once_against_a_budget_for_10_exactly_10_are_served() {
    for by_key in [true, false] {
        let mut m = Market::open().await;
        m.buyer.link().await;
        let (owner, key) =
            (m.buyer.api.clone(), m.buyer.api.get("/v1/iam/me").await.ok()["keyId"].take());
        let subject = if by_key { key } else { json!(format!("{:#x}", m.buyer.signer.address())) };
        owner.post(BUDGETS, json!({"subject": subject, "perDay": "0.10"})).await.ok();
        m.buyer.api.key.take_if(|_| !by_key);
        let terms = m.buyer.sign(&m.url).await;
        assert_eq!(
            m.buyer.paying(&m.url, &terms).header("x-status", 500).answer().await.status,
            500
        );

        let answers = join_all(
            (0..100).map(|_| m.buyer.paying(&m.url, &terms.another(&m.buyer.signer)).answer()),
        )
        .await;
        assert_eq!((served(&answers), m.upstream.count()), (10, 11));
        let midnight = rfc3339(day_of(farebox_kit::Clock::system().wall_ms()) + DAY_MS);
        for refused in answers.iter().filter(|answer| answer.status != 200) {
            let message = refused.fails(402, "budget_exceeded");
            assert!(
                message.contains("perDay budget of 0.10 USD") && message.contains(&midnight),
                "{message}"
            );
            assert!(
                refused.header("retry-after").is_some()
                    && refused.header("payment-required").is_none()
            );
        }
        assert_eq!(owner.get(BUDGETS).await.ok()["budgets"][0]["spentThisMonth"], "0.10");
        m.buyer.api = owner;
        m.has_sold(10).await;
    }
}

#[tokio::test]
async fn the_payment_that_fills_a_budget_is_spent_to_its_twins_and_not_over_budget() {
    let m = Market::open().await;
    let key = m.buyer.api.get("/v1/iam/me").await.ok()["keyId"].take();
    m.buyer.api.post(BUDGETS, json!({"subject": key, "perMonth": "0.01"})).await.ok();
    let payment = m.buyer.sign(&m.url).await;
    let answers = join_all((0..30).map(|_| m.buyer.pay(&m.url, &payment))).await;
    assert!(served(&answers) == 1 && !answers.iter().any(|answer| answer.body.contains("budget")));
    assert!(m.buyer.buy(&m.url).await.fails(402, "budget_exceeded").contains("-01T00:00:00"));
}

#[tokio::test]
async fn a_key_that_only_pays_cannot_get_round_its_budget() {
    let mut m = Market::open().await;
    let owner = m.buyer.api.clone();
    let key = owner.post("/v1/iam/keys", json!({"payOnly": true})).await.ok();
    let (budget, path) = (
        json!({"subject": key["id"], "perPayment": "0.009"}),
        format!("{BUDGETS}/{}", text(&key["id"])),
    );
    m.seller.api.post(BUDGETS, budget.clone()).await.fails(400, "invalid_request");
    owner.post(BUDGETS, budget.clone()).await.ok();
    m.buyer.api = owner.with_key(&text(&key["apiKey"]));
    assert!(m.buyer.buy(&m.url).await.fails(402, "budget_exceeded").contains("perPayment"));
    for path in [BUDGETS, "/v1/iam/keys", "/v1/ledger/tokens", "/v1/ledger/payouts", "/v1/wallets"]
    {
        m.buyer.api.post(path, budget.clone()).await.fails(403, "forbidden");
    }
    m.buyer.api.delete(&path).await.fails(403, "forbidden");
    m.seller.api.delete(&path).await.fails(404, "not_found");
    owner.delete(&path).await.ok();
    m.buyer.buy(&m.url).await.paid();
}
