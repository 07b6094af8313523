use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::*;

fn decoded(value: &str) -> String {
    String::from_utf8(URL_SAFE_NO_PAD.decode(value).unwrap()).unwrap()
}

/// Checks a problem document, and that only a 402 comes with a new challenge.
#[track_caller]
fn is_problem(answer: &Answer, status: u16, code: &str) {
    let problem = answer.json();
    assert_eq!(
        (answer.status, answer.header("content-type"), &problem["status"]),
        (status, Some("application/problem+json"), &json!(status)),
        "{answer:?}"
    );
    assert_eq!(
        (text(&problem["type"]), problem.as_object().unwrap().len()),
        (format!("https://paymentauth.org/problems/{code}"), 3)
    );
    assert_eq!(
        (
            answer.header("www-authenticate").is_some(),
            answer.header("payment-receipt"),
            answer.header("cache-control")
        ),
        (status == 402, None, Some("no-store"))
    );
}

#[tokio::test]
async fn a_card_pays_for_the_exact_body_and_gets_a_receipt() {
    let shop = Shop::open().await;
    let post = || shop.at(Method::POST, "").body(r#"{"prompt":"hello"}"#);
    let challenge = challenge_in(&post().answer().await);
    assert_eq!(
        (challenge.realm.as_str(), challenge.digest.as_deref()),
        ("127.0.0.1", Some("sha-256=:ikRyUhC53NT+/Z8Oyge3CuReaSdKMQX7JetCaiz4u/Q=:"))
    );
    assert!(
        decoded(&challenge.request)
            .starts_with(r#"{"amount":"50","currency":"usd","externalId":"q_"#)
    );
    assert!(shop.challenge().await.digest.is_none());

    let paying = post()
        .header("authorization", "Basic eDp5")
        .bearer_auth(shop.m.buyer.api.key.as_ref().unwrap());
    let answer = paying.header("authorization", credential(&challenge, "spt_a")).answer().await;
    assert_eq!(
        (answer.status, answer.header("cache-control"), answer.header("payment-response")),
        (200, Some("private"), None)
    );
    assert!(decoded(answer.header("payment-receipt").unwrap()).starts_with(
        r#"{"method":"stripe","reference":"pi_0","status":"success","timestamp":"20"#
    ));
    let call = shop.m.upstream.last();
    assert!(call.body == r#"{"prompt":"hello"}"# && !call.headers.contains_key("authorization"));
    let receipt = shop.m.buyer.receipt(answer.header("x-farebox-settlement").unwrap()).await.ok();
    assert_eq!(
        (&receipt["settledVia"], &receipt["txHash"], &receipt["amount"]),
        (&json!("stripe"), &json!("pi_0"), &json!("0.50"))
    );
    shop.has_sold("0.50", 1).await;
    shop.m.buyer.has("1.00", "0.00").await;
}

#[tokio::test]
async fn each_fault_of_a_credential_has_its_problem_and_never_reaches_stripe() {
    let shop = Shop::open().await;
    let (good, with) =
        (shop.challenge().await, |field: String| shop.get().header("authorization", field));
    let paying =
        |request: RequestBuilder| request.header("authorization", credential(&good, "spt_a"));
    for (request, status, code) in [
        (with("Payment e30=".into()), 402, "malformed-credential"),
        (with(credential(&good, "tok_a")), 402, "malformed-credential"),
        (paying(paying(shop.get())), 400, "malformed-credential"),
        (
            shop.charging(&Challenge { method: "tempo".into(), ..good.clone() }, "spt_a"),
            400,
            "method-unsupported",
        ),
        (
            shop.charging(
                &Challenge { expires: "2099-01-01T00:00:00Z".into(), ..good.clone() },
                "spt_a",
            ),
            402,
            "invalid-challenge",
        ),
        (paying(shop.at(Method::GET, "/other")), 402, "invalid-challenge"),
        (paying(shop.get().body("a body")), 402, "verification-failed"),
    ] {
        is_problem(&request.answer().await, status, code);
    }
    shop.m.edit(json!({"price": "0.51", "rails": ["stripe"]})).await.ok();
    is_problem(&paying(shop.get()).answer().await, 402, "payment-insufficient");
    is_problem(&shop.get().answer().await, 402, "payment-required");
    assert!(
        shop.stripe.state.lock().calls.is_empty()
            && shop.m.farebox.count("ledger", "settlements") == 0
    );
    for token in ["spt_declined", "spt_needs_action"] {
        is_problem(
            &shop.charging(&shop.challenge().await, token).answer().await,
            402,
            "verification-failed",
        );
    }
    assert_eq!(shop.stripe.statuses(), ["requires_payment_method", "canceled"]);
    shop.has_sold("0.00", 0).await;
}

#[tokio::test]
async fn an_expired_challenge_is_not_renewed() {
    let shop = Shop::with("[quotes]\nlife_ms = 1").await;
    let challenge = shop.challenge().await;
    the_next_second().await;
    is_problem(&shop.charging(&challenge, "spt_a").answer().await, 402, "payment-expired");
}

#[tokio::test]
async fn cleartext_is_421_and_a_large_body_413_with_no_problem_and_no_challenge() {
    let shop = Shop::open().await;
    let (challenge, clear) = (shop.challenge().await, || {
        shop.m.buyer.api.at(Method::GET, &shop.m.url).header("x-farebox-secure", "1")
    });
    for (request, status) in [
        (clear().header("authorization", credential(&challenge, "spt_a")), 421),
        (clear().header("accept-payment", "stripe"), 421),
        (shop.charging(&challenge, "spt_a").body("x".repeat(100_001)), 413),
    ] {
        let answer = request.answer().await;
        assert_eq!(
            (answer.status, answer.header("content-type"), answer.header("www-authenticate")),
            (status, Some("application/json"), None)
        );
    }
    let others = clear().answer().await;
    let challenges = others.headers.get_all("www-authenticate");
    assert!(!challenges.iter().any(|challenge| challenge.to_str().unwrap().contains("stripe")));
    assert!(others.header("payment-required").is_some());

    let mut shop = shop;
    shop.m
        .farebox
        .restart_with(|config| config.replace("trusted_proxies = ['127.0.0.1']", ""))
        .await;
    assert_eq!(shop.charging(&challenge, "spt_a").answer().await.status, 421);
    assert!(shop.stripe.state.lock().calls.is_empty());
}

#[tokio::test]
async fn one_challenge_is_one_intent_and_one_delivery_whatever_its_token() {
    let shop = Shop::open().await;
    let challenge = shop.challenge().await;
    let id = once_in_100(shop.charging(&challenge, "spt_a"))
        .await
        .header("x-farebox-settlement")
        .unwrap()
        .to_owned();
    shop.has_sold("0.50", 1).await;
    let other = shop.charging(&challenge, "spt_b").answer().await;
    assert_eq!(
        (other.status, other.header("x-farebox-settlement"), other.header("www-authenticate")),
        (402, Some(&*id), None)
    );
    assert_eq!(shop.stripe.statuses(), ["succeeded"]);

    let keyed =
        shop.charging(&shop.challenge().await, "spt_c").header("idempotency-key", "k".repeat(16));
    let (first, second) = (again(&keyed).answer().await, keyed.answer().await);
    assert_eq!(
        (&first.body, first.header("payment-receipt")),
        (&second.body, second.header("payment-receipt"))
    );
    shop.has_sold("1.00", 2).await;
}
