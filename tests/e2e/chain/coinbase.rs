//! A facilitator that wants a signed token with each request. The official one stands behind the stand-in.

use super::*;

#[tokio::test]
async fn coinbases_stand_in_takes_our_tokens_and_the_official_ones_with_both_key_types() {
    let anvil = Anvil::start().await;
    let official = anvil.official_facilitator().await;
    for algorithm in ["EdDSA", "ES256"] {
        let mut stand_in = script("coinbase_facilitator.js");
        stand_in.env("FACILITATOR", &official.url).env("ALGORITHM", algorithm);
        let mut stand_in = Process::start(&mut stand_in).await.unwrap();
        let key: Value = stand_in.line().await.parse().unwrap();
        let (id, secret, url) = (text(&key["id"]), text(&key["secret"]), &stand_in.url);

        for (made_for, status) in [("verify", 401), ("supported", 200)] {
            let asked = Api::new(url).request(Method::GET, "/supported");
            let token = text(&key["official"][made_for]["Authorization"]);
            let asked = asked.header("host", "api.cdp.coinbase.com").header("authorization", token);
            assert_eq!(asked.answer().await.status, status);
        }

        let mut m = anvil.market(&anvil.own(&anvil.api.base)).await;
        let keyed = |id: &str, secret: &str| {
            let mut command = farebox();
            command.env("CDP_API_KEY_ID", id).env("CDP_API_KEY_SECRET", secret);
            command
        };
        let network = format!(
            "[[networks]]\nid = 'base-sepolia'\nfacilitator = {url:?}\n\
             cdp = {{ key_id_env = 'CDP_API_KEY_ID', key_secret_env = 'CDP_API_KEY_SECRET' }}\n"
        );
        m.farebox.kill().await;
        m.farebox.reconfigure(|config| config.replace(&anvil.own(&anvil.api.base), &network));
        m.farebox.restart_by(&mut keyed(&id, &secret)).await;
        assert_eq!(stock_client("x402_fetch.js", &m.buyer, &m.url).await["status"], 200);
        anvil.has_sold(&m, 1).await;
        assert!(!m.farebox.log().contains("eyJ"));

        let sell = |id: &str, secret: &str| {
            let mut sell = keyed(id, secret);
            sell.current_dir(&m.farebox.folder).env("FAREBOX_LOG", "error");
            sell.args([
                "sell",
                &m.upstream.url,
                "--price",
                "0",
                "--path-price",
                "POST /a/{id}=0.01",
            ]);
            sell.args(["--pay-to", &m.seller.signer.address().to_string(), "--listen", "0"]);
            sell.args(["--network", "base-sepolia", "--cdp", "--facilitator", url]);
            sell
        };
        let said = exits(1, &mut sell(&id, "hush")).await;
        assert!(said.contains("CDP_API_KEY_SECRET") && !said.contains("hush"), "{said}");
        assert!(exits(2, &mut sell("another", &secret)).await.contains("401"));
        // The portal gives a P-256 key in this form, within JSON.
        let as_downloaded = key["sec1"].as_str().map_or(secret, |pem| json!(pem).to_string());
        let server = Process::start(&mut sell(&id, &as_downloaded)).await.unwrap();
        let priced = format!("{}/a/7", server.url);
        assert_eq!(stock_client("x402_fetch.js", &m.buyer, &priced).await["status"], 200);
        anvil.has_sold(&m, 2).await;
        let free = Api::new(&priced).with_key("its own").get("").await;
        assert_eq!(free.status, 200);
        assert_eq!(m.upstream.last().headers["authorization"], "Bearer its own");
    }
}
