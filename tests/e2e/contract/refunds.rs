//! Fees, refunds and top-ups by card.

use super::*;

async fn sold(config: &str) -> (Shop, String) {
    let shop = Shop::with(config).await;
    let answer = shop.charging(&shop.challenge().await, "spt_a").answer().await;
    shop.m.at_rest().await;
    (shop, answer.header("x-farebox-settlement").unwrap().to_owned())
}

fn cents_back(shop: &Shop) -> Vec<Value> {
    shop.stripe.state.lock().refunds.iter().map(|refund| refund["amount"].clone()).collect()
}

#[tokio::test]
async fn a_card_is_refunded_in_parts_and_once_through_a_lost_reply_or_a_kept_500() {
    let (shop, id) = sold("[marketplace]\nfee_percent = 10").await;
    let seller = &shop.m.seller;
    seller.has("0.45", "0.00").await;
    seller.refund(&id, "0.005", "a").await.fails(400, "invalid_request");
    for (reference, fault) in [("a", Fault::LoseReply), ("b", Fault::Keep500)] {
        shop.stripe.state.lock().fault = Some(("refunds", fault));
        seller.refund(&id, "0.10", reference).await.fails(503, "unavailable");
        eventually(async || {
            Some(seller.refund(&id, "0.10", reference).await)
                .filter(|answer| answer.status == 200)
                .ok_or("in doubt".into())
        })
        .await;
    }
    seller.has("0.27", "0.00").await;
    assert_eq!(seller.refund(&id, "0.30", "c").await.ok()["status"], "refunded");
    assert_eq!(cents_back(&shop), [10, 10, 30]);
    shop.has_sold("0.00", 1).await;
    let calls = json!(shop.stripe.state.lock().calls).to_string();
    assert_eq!(succeeds(script("stripe_shapes.js").arg(calls)).await.trim(), "3 kinds of call");
}

#[tokio::test]
async fn a_refund_that_stripe_refuses_goes_back_to_the_seller_and_one_cut_off_by_a_crash_is_finished()
 {
    let (mut shop, id) = sold("").await;
    shop.stripe.state.lock().outdated = true;
    shop.m.seller.refund(&id, "0.20", "a").await.fails(402, "refund_refused");
    shop.has_sold("0.50", 1).await;

    shop.m
        .farebox
        .restart_with(|config| {
            config.replace("[x402]", "[x402]\nhandler_timeout_ms = 2000\nlease_ms = 4000")
        })
        .await;
    shop.stripe.state.lock().outdated = false;
    shop.stripe.state.lock().fault = Some(("refunds", Fault::Hang));
    let request =
        shop.m.seller.api.request(Method::POST, &format!("/v1/x402/settlements/{id}/refunds"));
    tokio::spawn(request.json(&json!({"amount": "0.20", "ref": "a"})).try_answer());
    until("the refund", || cents_back(&shop).len() == 1).await;
    shop.m.farebox.kill().await;
    shop.m.farebox.restart().await;
    until("its end", || shop.m.farebox.count("ledger", "refunds WHERE state = 'done'") == 1).await;
    assert_eq!(cents_back(&shop), [20]);
    shop.has_sold("0.30", 1).await;
}

#[tokio::test]
async fn a_top_up_by_card_credits_the_buyer_once_and_the_operator_nothing() {
    let shop = Shop::with("[marketplace]\nfee_percent = 10").await;
    let (admin, buyer) = (&shop.m.farebox.admin, &shop.m.buyer);
    let wallet = admin
        .post("/v1/wallets", json!({"address": new_signer().address().to_string()}))
        .await
        .ok();
    admin
        .post(
            "/v1/marketplace/listings",
            json!({"kind": "topup", "name": "card", "wallet": wallet["id"], "rails": ["stripe"]}),
        )
        .await
        .ok();
    let ask = || {
        buyer
            .api
            .request(Method::POST, "/top-up/card?amount=5")
            .header("x-forwarded-proto", "https")
    };
    once_in_100(
        ask().header("authorization", credential(&challenge_in(&ask().answer().await), "spt_a")),
    )
    .await;
    buyer.has("6.00", "0.00").await;
    assert_eq!(admin.get("/v1/ledger/balance").await.ok()["available"], "0.00");
    shop.m.at_rest().await;
}

#[tokio::test]
async fn a_refund_that_is_pending_at_stripe_and_then_fails_goes_back_to_the_seller() {
    let (shop, id) = sold("").await;
    shop.stripe.state.lock().slow = true;
    shop.m.seller.refund(&id, "0.20", "a").await.fails(503, "unavailable");
    assert_eq!(shop.m.seller.receipt(&id).await.ok()["refunds"][0]["status"], "pending");
    shop.stripe.state.lock().refunds[0]["status"] = "failed".into();
    shop.has_sold("0.50", 1).await;
}

#[tokio::test]
async fn in_the_console_a_card_is_refunded_and_is_looked_up_by_its_payment_intent() {
    let (shop, id) = sold("").await;
    let (seller, page) = (Tab::of(&shop.m.seller.api).await, format!("/receipts/{id}"));
    let refund = async |amount| {
        seller.fill(&page, "post_x402_settlements_by_id_refunds", &[], &[("amount", amount)]).await
    };
    assert_eq!(refund("0.005").await.beside("amount"), "A card is refunded in whole cents.");
    refund("0.20").await.shows("The refund is made");
    assert_eq!(cents_back(&shop), [20]);

    let intent = text(&shop.m.seller.receipt(&id).await.ok()["txHash"]);
    let found = Tab::of(&shop.m.farebox.admin)
        .await
        .get(&format!("/admin?query=%20{}", intent.to_uppercase()))
        .await;
    found.shows(&id).shows("on the stripe rail").shows("A refund of 0.20 USD is done");
}
