//! What the rail says, and what it refuses to read.

use farebox_wire::{Address, U256, x402::encode_header};

use crate::harness::*;

async fn moved_nothing(m: &Market) {
    assert_eq!((m.upstream.count(), m.farebox.count("ledger", "settlements")), (0, 0));
    m.has_sold(0).await;
}

#[tokio::test]
async fn the_challenge_is_x402_version_2_with_an_absolute_url_that_ignores_host() {
    let m = Market::open().await;
    let url = m.at("/a?b=c");
    let asked = m
        .buyer
        .api
        .at(Method::GET, &url)
        .header("host", "elsewhere.example")
        .header("x-forwarded-host", "elsewhere.example");
    let (challenge, asset) = (
        asked.answer().await.challenge(),
        m.buyer.api.anonymous().get("/v1/ledger/asset").await.ok(),
    );
    assert_eq!(
        (&challenge["x402Version"], &challenge["resource"]),
        (&json!(2), &json!({"url": url}))
    );
    let terms = json!({
        "scheme": "exact", "network": "eip155:36963", "amount": "10000", "asset": asset["asset"],
        "payTo": m.seller.signer.address().to_string(), "maxTimeoutSeconds": 300,
        "extra": {"name": "Farebox USD", "version": "1", "paymentFlow": "upfront"},
    });
    assert_eq!(challenge["accepts"], json!([terms]));
    assert!(!challenge.to_string().contains("null"));
}

#[tokio::test]
async fn a_payment_that_cannot_be_read_is_400() {
    let m = Market::open().await;
    let good = m.buyer.sign(&m.url).await;
    // Three of these in a row encode to `+` and `/`, and one of the three lengths needs padding.
    let filled = |fill: usize| {
        good.edited(|payment| {
            payment["extensions"]["x"] = format!("~~~???{}", "a".repeat(fill)).into()
        })
        .header()
    };
    let padded = (0..3).map(filled).find(|header| header.ends_with('=')).unwrap();
    let edited = |edit: fn(&mut Value)| good.edited(edit).header();
    for header in [
        padded.replace('+', "-").replace('/', "_"),
        padded.trim_end_matches('=').to_owned(),
        filled(50_000),
        String::new(),
        encode_header("not json"),
        encode_header("[]"),
        encode_header(r#"{"x402Version":2,"accepted":null,"payload":{}}"#),
        encode_header(&good.0.to_string().replacen('{', r#"{"x402Version":2,"#, 1)),
        edited(|payment| payment["scheme"] = "exact".into()),
        edited(|payment| payment["accepted"]["amount"] = 10000.into()),
        edited(|payment| payment["payload"] = json!({})),
        edited(|payment| payment["payload"]["authorization"]["nonce"] = "0x01".into()),
        edited(|payment| {
            payment["extensions"]["x"] = (0..20).fold(json!(1), |inner, _| json!([inner]))
        }),
    ] {
        let refused =
            m.buyer.api.at(Method::GET, &m.url).header("payment-signature", header).answer().await;
        let message = refused.fails(400, "invalid_payload");
        assert!(
            !["serde", "struct", "column", "expected"].iter().any(|word| message.contains(word)),
            "{message}"
        );
    }
    m.buyer
        .paying(&m.url, &good)
        .header("payment-signature", good.header())
        .answer()
        .await
        .fails(400, "invalid_payload");
    for version in [json!("2"), json!(1), json!(null)] {
        m.buyer
            .pay(&m.url, &good.edited(|payment| payment["x402Version"] = version))
            .await
            .fails(400, "invalid_x402_version");
    }
    moved_nothing(&m).await;
    m.buyer
        .api
        .at(Method::GET, &m.url)
        .header("payment-signature", filled(47_000))
        .answer()
        .await
        .paid();
}

#[tokio::test]
async fn an_invalid_payment_gets_fresh_terms_and_its_reason() {
    let m = Market::open().await;
    let (good, signer) = (m.buyer.sign(&m.url).await, &m.buyer.signer);
    let signature = good.transfer().signature;
    let order: U256 =
        "0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141".parse().unwrap();
    let mut high_s = good.transfer();
    high_s.signature = [
        &signature[..32],
        &(order - U256::from_be_slice(&signature[32..64])).to_be_bytes::<32>(),
        &[55 - signature[64]],
    ]
    .concat();
    let echoing = |pointer: &str, value: Value| {
        good.edited(|payment| *payment.pointer_mut(pointer).unwrap() = value)
    };
    let other_asset = echoing("/accepted/asset", Address::repeat_byte(1).to_string().into())
        .resigned(signer, |_| {});
    for (payment, reason) in [
        (echoing("/payload", high_s.to_payload()), "invalid_exact_evm_payload_signature"),
        (good.resigned(&m.seller.signer, |_| {}), "invalid_exact_evm_payload_signature"),
        (
            echoing("/payload", other_asset.0["payload"].clone()),
            "invalid_exact_evm_payload_signature",
        ),
        (
            good.resigned(signer, |signed| signed.to = signer.address()),
            "invalid_exact_evm_payload_recipient_mismatch",
        ),
        (
            good.resigned(signer, |signed| signed.value = U256::from(9_999)),
            "invalid_exact_evm_payload_authorization_value_mismatch",
        ),
        (
            good.resigned(signer, |signed| signed.value = U256::MAX),
            "invalid_exact_evm_payload_authorization_value_mismatch",
        ),
        (
            good.resigned(signer, |signed| signed.validAfter = U256::MAX),
            "invalid_exact_evm_payload_authorization_valid_after",
        ),
        (
            good.resigned(signer, |signed| signed.validBefore = U256::from(1)),
            "invalid_exact_evm_payload_authorization_valid_before",
        ),
        (echoing("/accepted/network", "eip155:1".into()), "invalid_network"),
        (echoing("/accepted/network", "other:1".into()), "invalid_network"),
        (echoing("/accepted/scheme", "deferred".into()), "invalid_scheme"),
        (other_asset, "invalid_payment_requirements"),
        (echoing("/accepted/amount", "1".into()), "invalid_payment_requirements"),
        (echoing("/accepted/extra/name", "USDC".into()), "invalid_payment_requirements"),
        (
            echoing("/extensions/payment-identifier/info/required", true.into()),
            "invalid_payment_requirements",
        ),
    ] {
        m.buyer.pay(&m.url, &payment).await.rechallenges(reason);
    }
    moved_nothing(&m).await;
    // None of those claimed the nonce.
    m.buyer.pay(&m.url, &good).await.paid();
}

#[tokio::test]
async fn an_echo_is_compared_by_meaning() {
    let m = Market::open().await;
    let edits: [fn(&mut Value); 5] = [
        |payment| payment["resource"]["mimeType"] = Value::Null,
        |payment| *payment = json!({"payload": payment["payload"], "accepted": payment["accepted"], "x402Version": 2}),
        |payment| {
            payment["accepted"]["payTo"] = text(&payment["accepted"]["payTo"]).to_lowercase().into()
        },
        |payment| payment["accepted"]["extra"].as_object_mut().unwrap().sort_keys(),
        |payment| payment["extensions"]["payment-identifier"]["info"]["note"] = "added".into(),
    ];
    for edit in edits {
        m.buyer.pay(&m.url, &m.buyer.sign(&m.url).await.edited(edit)).await.paid();
    }
    m.has_sold(5).await;
}

#[tokio::test]
async fn a_payment_is_worthless_on_another_farebox() {
    let (here, there) = (Market::open().await, Market::open().await);
    let terms = there.buyer.sign(&there.url).await;
    let asset = here.buyer.sign(&here.url).await.0["accepted"]["asset"].clone();
    let signed_here =
        terms.edited(|payment| payment["accepted"]["asset"] = asset).another(&there.buyer.signer);
    let payment = terms.edited(|payment| payment["payload"] = signed_here.0["payload"].clone());
    there.buyer.pay(&there.url, &payment).await.rechallenges("invalid_exact_evm_payload_signature");
}

#[tokio::test]
async fn a_challenge_stays_under_8_kib() {
    let network = |n| {
        format!(
            "[[networks]]\nid = 'eip155:{}'\nfacilitator = 'http://127.0.0.1'\nasset = '{USDC}'\nname = '{}'\nversion = '2'\n",
            u64::MAX - n,
            "n".repeat(31)
        )
    };
    let m = Market::with(&(0..8).map(network).collect::<String>()).await;
    assert!(
        m.try_list(json!({"description": "d".repeat(5_000)}))
            .await
            .fails(400, "invalid_request")
            .contains("description")
    );
    assert!(
        m.try_list(json!({"rails": vec!["ledger"; 17]}))
            .await
            .fails(400, "invalid_request")
            .contains("rails")
    );
    let url = m.list(json!({"description": "\"".repeat(500), "flow": "authorization"})).await;
    let long = format!("{url}/{}?{}", "p".repeat(1_400), "q".repeat(10_000));
    assert!(
        m.buyer.api.at(Method::GET, &long).answer().await.header("payment-required").unwrap().len()
            < 8192
    );
    m.buyer.buy(&long).await.paid();
    m.buyer
        .api
        .at(Method::GET, &m.at(&"/p".repeat(2_000)))
        .answer()
        .await
        .fails(414, "url_too_long");
}

#[tokio::test]
async fn no_key_or_signature_reaches_the_log_or_the_stores() {
    let m = Market::open().await;
    m.edit(json!({"secretHeader": "X-Secret: hush-hush-hush"})).await.ok();
    let payment = m.buyer.sign(&m.url).await;
    m.buyer.pay(&m.at("/elsewhere"), &payment).await.challenge();
    m.buyer.pay(&m.url, &payment).await.paid();
    m.has_sold(1).await;
    let log = m.farebox.log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok())
            && !log.contains("hush-hush"),
        "{log}"
    );
    let all = log + &String::from_utf8_lossy(&m.farebox.dump());
    assert!(all.contains(&m.buyer.id));
    for secret in [
        m.buyer.api.key.clone().unwrap(),
        m.farebox.admin.key.clone().unwrap(),
        text(&payment.0["payload"]["signature"]),
    ] {
        assert!(!all.contains(&secret[4..]));
    }
    assert!(!all.contains(&payment.header()[..80]));
}

#[tokio::test]
async fn a_flood_of_bad_payments_writes_nothing_is_rate_limited_and_spares_good_ones() {
    let m =
        Market::with("trusted_proxies = ['127.0.0.1']\n[x402]\nbad_payments_per_second = 1").await;
    let (good, poor) = (m.buyer.sign(&m.url).await, Org::create(&m.farebox.admin, "0").await);
    let (forged, unfunded) = (good.resigned(&poor.signer, |_| {}), poor.sign(&m.url).await);
    let from = |buyer: &Org, payment: &Payment, hops: &str| {
        buyer.paying(&m.url, payment).header("x-forwarded-for", hops).answer()
    };
    let (before, mut sent) = (m.farebox.dump(), 0);
    let limited = eventually(async || {
        sent += 1;
        // The hops that the client made up do not make it someone else.
        let hops = format!("10.0.0.{sent}, 203.0.113.7");
        let (buyer, payment) = if sent % 2 == 0 { (&m.buyer, &forged) } else { (&poor, &unfunded) };
        Some(from(buyer, payment, &hops).await)
            .filter(|answer| answer.status != 402)
            .ok_or("never limited".into())
    })
    .await;
    limited.fails(429, "too_many_bad_payments");
    assert!(sent > 5 && limited.header("retry-after").is_some() && m.farebox.dump() == before);
    from(&m.buyer, &forged, "203.0.113.8")
        .await
        .rechallenges("invalid_exact_evm_payload_signature");
    from(&m.buyer, &good, "203.0.113.7").await.paid();
}
