//! One authorization is one payment, in whichever dialect it comes.

use farebox_wire::{
    payment_auth::{self, Challenge, evm},
    x402::encode_header,
};

use super::*;

/// An authorization that every dialect can carry, since its nonce is the hash of a challenge.
struct Polyglot {
    payment: Payment,
    challenge: Challenge,
}

impl Polyglot {
    async fn for_route(m: &Market, url: &str) -> Self {
        let asked = m.buyer.api.at(Method::GET, url).answer().await;
        let challenge = Challenge::parse(asked.header("www-authenticate").unwrap()).unwrap();
        Self::new(m, &asked.challenge(), challenge)
    }

    fn new(m: &Market, terms: &Value, challenge: Challenge) -> Self {
        let (signer, [nonce, _]) = (&m.buyer.signer, evm::authorization_nonces(&challenge));
        Self {
            payment: Payment::new(terms, signer).resigned(signer, |it| it.nonce = nonce),
            challenge,
        }
    }

    fn credential(&self) -> Value {
        let signed = &self.payment.0["payload"];
        let mut payload = signed["authorization"].clone();
        (payload["type"], payload["signature"]) =
            ("authorization".into(), signed["signature"].clone());
        json!({"challenge": self.challenge, "payload": payload})
    }

    /// As x402 version 2, as version 1, and as Payment authentication.
    fn requests(&self, api: &Api, url: &str) -> [RequestBuilder; 3] {
        let payload = &self.payment.0["payload"];
        let v1 = json!({"x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payload});
        [
            ("payment-signature", self.payment.header()),
            ("x-payment", encode_header(&v1.to_string())),
            ("authorization", format!("Payment {}", payment_auth::encode(&self.credential()))),
        ]
        .map(|(name, value)| api.at(Method::GET, url).header(name, value))
    }
}

async fn on_chain() -> (Anvil, Market) {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    (anvil, m)
}

#[tokio::test]
async fn one_authorization_at_once_in_every_dialect_is_one_sale_and_then_gets_no_challenge() {
    let (anvil, m) = on_chain().await;
    for sales in 1..=3 {
        let signed = Polyglot::for_route(&m, &m.url).await;
        let mut all: Vec<_> = (0..10).flat_map(|_| signed.requests(&m.buyer.api, &m.url)).collect();
        // Each dialect is the first once.
        all.rotate_left(sales);
        let answers = join_all(all.into_iter().map(Exchange::answer)).await;
        assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 1);
        assert!(answers.iter().all(|answer| answer.header("www-authenticate").is_none()));
        m.at_rest().await;
        for again in signed.requests(&m.buyer.api, &m.url) {
            let spent = again.answer().await;
            spent.is_spent(&signed.payment.id());
            assert!(spent.header("www-authenticate").is_none() && !spent.body.contains("accepts"));
        }
        assert_eq!(m.upstream.count(), sales);
        anvil.has_sold(&m, sales as u64).await;
    }
}

#[tokio::test]
async fn one_authorization_at_once_in_every_dialect_of_mcp_is_one_sale() {
    let (anvil, m) = on_chain().await;
    m.list_tool("one", json!({})).await;
    let asked = m.buyer.api.tool("one", json!({})).await.0;
    let mut challenge = asked["_meta"]["org.paymentauth/payment-required"]["challenges"][0].clone();
    challenge["request"] = payment_auth::encode(&challenge["request"]).into();
    let signed =
        Polyglot::new(&m, &asked["structuredContent"], serde_json::from_value(challenge).unwrap());
    let carriers = [
        json!({"x402/payment": signed.payment.0}),
        json!({"x402/payment": signed.payment.header()}),
        json!({"org.paymentauth/credential": signed.credential()}),
    ];
    let call = |meta| m.buyer.api.rpc("tools/call", json!({"name": "one", "_meta": meta}));
    let answers = join_all(carriers.iter().cycle().take(30).map(call)).await;
    assert_eq!(answers.iter().filter(|answer| answer["result"]["isError"] != true).count(), 1);
    m.at_rest().await;
    for spent in join_all(carriers.iter().map(call)).await {
        assert_eq!(spent["result"]["structuredContent"]["error"], "payment_spent");
        assert!(!["accepts", "challenges"].iter().any(|it| spent.to_string().contains(it)));
    }
    assert_eq!(m.upstream.count(), 1);
    anvil.has_sold(&m, 1).await;
}

#[tokio::test]
async fn a_payment_that_was_not_served_is_redeemed_in_any_other_dialect() {
    let (anvil, m) = on_chain().await;
    for first in 0..3 {
        let mut requests = Polyglot::for_route(&m, &m.url).await.requests(&m.buyer.api, &m.url);
        requests.rotate_left(first);
        let [fails, redeems, spent] = requests;
        assert_eq!(fails.header("x-status", 500).answer().await.status, 500);
        assert_eq!(redeems.answer().await.status, 200);
        m.at_rest().await;
        spent.answer().await.fails(402, "payment_spent");
        anvil.has_sold(&m, first as u64 + 1).await;
    }
}

#[tokio::test]
async fn no_dialect_pays_less_or_pays_someone_else() {
    let (anvil, m) = on_chain().await;
    let (signer, dear) = (&m.buyer.signer, m.list(json!({"price": "0.02"})).await);
    let mut signed = Polyglot::for_route(&m, &m.url).await;
    let mut wrong = Vec::from(signed.requests(&m.buyer.api, &dear));
    let right = signed.payment.clone();
    for payment in [
        right.resigned(signer, |it| it.value -= alloy_primitives::U256::ONE),
        right.resigned(signer, |it| it.to = signer.address()),
        right.resigned(&new_signer(), |_| ()),
    ] {
        signed.payment = payment;
        wrong.extend(signed.requests(&m.buyer.api, &m.url));
    }
    // Payment authentication also ties the nonce to a challenge, and the challenge to this server.
    signed.payment = right.another(signer);
    wrong.extend(signed.requests(&m.buyer.api, &m.url).into_iter().last());
    (signed.payment, signed.challenge.expires) = (right, "2099-01-01T00:00:00Z".into());
    wrong.extend(signed.requests(&m.buyer.api, &m.url).into_iter().last());
    for request in wrong {
        let refused = request.answer().await;
        assert!(
            refused.challenge()["error"].is_string()
                && refused.header("www-authenticate").is_some()
        );
    }
    assert_eq!(m.upstream.count(), 0);
    anvil.has_sold(&m, 0).await;
}

#[tokio::test]
async fn the_usual_body_keeps_its_fields_and_lists_only_what_version_1_can_pay() {
    let (_anvil, m) = on_chain().await;
    let asked = m.seller.api.at(Method::GET, &m.url).answer().await;
    assert!(asked.fails(402, "payment_required").contains("0.01 USD"));
    let (body, terms) = (asked.json(), &asked.challenge()["accepts"][1]);
    let entry = json!({
        "scheme": "exact", "network": "base-sepolia", "maxAmountRequired": "10000", "resource": m.url,
        "description": "", "mimeType": "", "payTo": terms["payTo"], "asset": terms["asset"],
        "maxTimeoutSeconds": terms["maxTimeoutSeconds"], "extra": terms["extra"],
    });
    assert_eq!(json!([body["x402Version"], body["accepts"]]), json!([1, [entry]]));

    let payment = m.buyer.sign(&m.url).await;
    let paying = |name| m.buyer.api.at(Method::GET, &m.url).header(name, payment.header());
    assert!(paying("x-payment").answer().await.body.contains("PAYMENT-SIGNATURE"));
    // Some clients send one payment under both names.
    paying("payment-signature").header("x-payment", payment.header()).answer().await.paid();
}

#[tokio::test]
async fn a_402_with_every_dialect_and_extension_keeps_its_head_under_8_kib() {
    let (anvil, facilitator) = (Anvil::start().await, Upstream::start().await);
    let others = ["base", "polygon", "arbitrum", "avalanche", "ethereum"]
        .map(|id| format!("[[networks]]\nid = {id:?}\nfacilitator = {:?}\n", facilitator.url));
    let stripe = format!(
        "[stripe]\napi_base = {:?}\nsecret_key_env = 'STRIPE_KEY'\nnetwork_id = 'profile_test'\n",
        facilitator.url
    );
    let m = anvil
        .market(&format!(
            "trusted_proxies = ['127.0.0.1']\n{stripe}{}{}",
            anvil.own(&anvil.api.base),
            others.concat()
        ))
        .await;
    let field = json!({"type": "string", "description": "d".repeat(1300)});
    let mut fields = json!({
        "price": "0.50", "description": "é".repeat(250), "signedReceipts": true,
        "tags": (["a", "b", "c", "d", "e"].map(|tag| tag.repeat(32))),
        "inputSchema": {"type": "object", "properties": {"q": field}}, "outputExample": field,
    });
    let rails = [
        "base-sepolia",
        "ledger",
        "stripe",
        "crawler",
        "base",
        "polygon",
        "arbitrum",
        "avalanche",
        "ethereum",
    ];
    for (count, signed, query) in
        [(2, false, 1), (4, false, 1), (4, true, 1400), (9, false, 1400), (9, true, 1400)]
    {
        (fields["rails"], fields["signedQuotes"]) = (json!(rails[..count]), signed.into());
        m.edit(fields.clone()).await.ok();
        for wish in [None, Some("evm/charge, stripe/charge"), Some("x402, mpp")] {
            let request = m.buyer.api.at(Method::GET, &m.at(&format!("?q={}", "q".repeat(query))));
            let request = wish.iter().fold(request, |it, wish| it.header("accept-payment", *wish));
            let asked = request
                .header("x-forwarded-proto", "https")
                .header("origin", "https://a.example")
                .answer()
                .await;
            let lines =
                asked.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
            let size = "HTTP/1.1 402 Payment Required\r\n\r\n".len() + lines.sum::<usize>();
            assert!(
                asked.status == 402 && size < 8192,
                "{size} bytes for {count} rails and {wish:?}"
            );
            let has_evm = asked
                .headers
                .get_all("www-authenticate")
                .iter()
                .any(|it| it.to_str().unwrap().contains("\"evm\""));
            assert!(
                has_evm || wish == Some("x402, mpp") || wish.is_none() && query > 1,
                "{count} rails and {wish:?}"
            );
        }
    }
}
