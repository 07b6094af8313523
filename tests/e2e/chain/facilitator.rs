//! Our facilitator's routes, as another server calls them.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn verify_sends_nothing_and_settle_broadcasts_once_however_often_it_is_asked() {
    let anvil = Anvil::start().await;
    let mut m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let (payment, api) = (m.buyer.sign(&m.url).await, m.buyer.api.clone());
    let payer = m.buyer.signer.address().to_string();
    assert_eq!(
        api.post("/facilitator/verify", payment.order()).await.ok(),
        json!({"payer": payer, "isValid": true})
    );
    assert_eq!((anvil.relayed().await, m.farebox.count("facilitator", "payments")), (0, 0));

    let answers =
        join_all((0..100).map(|_| api.post("/facilitator/settle", payment.order()))).await;
    let first = answers[0].ok();
    assert!(first["success"] == true && answers.iter().all(|answer| answer.ok() == first));
    m.farebox.kill().await;
    m.farebox.restart().await;
    assert_eq!(api.post("/facilitator/settle", payment.order()).await.ok(), first);
    assert_eq!(api.post("/facilitator/verify", payment.order()).await.ok()["isValid"], false);
    let same_nonce =
        payment.resigned(&m.buyer.signer, |signed| signed.validBefore += farebox_wire::U256::ONE);
    assert_eq!(
        api.post("/facilitator/settle", same_nonce.order()).await.ok()["errorReason"],
        "duplicate_settlement"
    );
    m.buyer.pay(&m.url, &payment).await.rechallenges("invalid_exact_evm_nonce_already_used");
    assert_eq!(anvil.relayed().await, 1);
    anvil.has_sold(&m, 1).await;
}

#[tokio::test]
async fn a_payment_that_would_fail_or_that_is_not_ours_to_pay_for_costs_no_gas() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let (good, signer, stranger) = (m.buyer.sign(&m.url).await, &m.buyer.signer, new_signer());
    let (used, now) = (good.another(signer), farebox_kit::Clock::system().wall_ms() / 1000);
    anvil.broadcast(&used).await;
    let with = |name: &str, value: Value| good.edited(|payment| payment["accepted"][name] = value);
    let elsewhere = with("payTo", stranger.address().to_string().into())
        .resigned(signer, |signed| signed.to = stranger.address());
    for (payment, status, reason) in [
        (used, 200, "nonce_already_used"),
        (good.resigned(&stranger, |_| {}), 200, "payload_signature"),
        (
            good.resigned(&stranger, |signed| signed.from = stranger.address()),
            200,
            "insufficient_funds",
        ),
        (
            good.resigned(signer, |signed| signed.validBefore = (now + 3).try_into().unwrap()),
            200,
            "valid_before",
        ),
        (
            good.resigned(signer, |signed| signed.validAfter = (now + 99).try_into().unwrap()),
            200,
            "valid_after",
        ),
        (with("amount", "20000".into()), 200, "value_mismatch"),
        (
            with("amount", "1".into())
                .resigned(signer, |signed| signed.value = farebox_wire::U256::ONE),
            200,
            "amount_too_low",
        ),
        (with("asset", stranger.address().to_string().into()), 200, "invalid_payment_requirements"),
        (with("network", "eip155:8453".into()), 200, "invalid_network"),
        (with("scheme", "deferred".into()), 200, "unsupported_scheme"),
        (with("scheme", "upto".into()), 400, "invalid_payload"),
        (good.edited(|payment| payment["payload"] = json!({})), 400, "invalid_payload"),
        (elsewhere.clone(), 403, "unknown_payee"),
    ] {
        for (route, field) in [("verify", "invalidReason"), ("settle", "errorReason")] {
            let answer = m.buyer.api.post(&format!("/facilitator/{route}"), payment.order()).await;
            assert!(
                answer.status == status && text(&answer.json()[field]).ends_with(reason),
                "{reason}: {answer:?}"
            );
        }
    }
    assert_eq!(anvil.relayed().await, 0);
    assert_eq!(
        m.seller.api.post("/facilitator/settle", elsewhere.order()).await.ok()["success"],
        true
    );
}
