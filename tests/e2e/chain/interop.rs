//! Other people's clients, servers and facilitators against ours.

use super::*;

#[tokio::test]
async fn stock_clients_with_default_settings_and_no_key_pay_in_usdc() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    for (sales, client) in [(1, "x402_fetch.js"), (2, "x402_requests.py")] {
        let result = stock_client(client, &m.buyer, &m.url).await;
        assert_eq!(
            json!([result["status"], result["body"]]),
            json!([200, format!("call {sales}")])
        );
        anvil.has_sold(&m, sales).await;
        let receipt = m.seller.receipt(m.upstream.settlements().last().unwrap()).await.ok();
        assert_eq!(
            json!([receipt["txHash"], receipt["network"]]),
            json!([result["receipt"]["transaction"], SEPOLIA])
        );
        assert_eq!(anvil.used().await.last().unwrap().1, receipt["txHash"]);
    }
    // What is paid on a chain is never also credited on the ledger, and no signature is kept.
    m.seller.has("0.00", "0.00").await;
    rows(&m, 2, "evidence IS NULL").await;
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn the_ledger_comes_first_with_a_key_and_last_without_and_a_wallet_limits_the_rails() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let networks = async |api: &Api, url: &str| -> Value {
        api.at(Method::GET, url).answer().await.challenge()["accepts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|terms| terms["network"].clone())
            .collect()
    };
    assert_eq!(networks(&m.seller.api, &m.url).await, json!(["eip155:36963", SEPOLIA]));
    assert_eq!(networks(&m.buyer.api, &m.url).await, json!([SEPOLIA, "eip155:36963"]));
    assert_eq!(
        networks(&m.seller.api, &m.list(json!({"rails": ["base-sepolia"]})).await).await,
        json!([SEPOLIA])
    );
    let wallet = m
        .seller
        .api
        .post("/v1/wallets", json!({"address": farebox_wire::solana::Key([7; 32]).to_string()}))
        .await
        .ok();
    let on_solana = m.list(json!({"wallet": wallet["id"]})).await;
    assert_eq!(networks(&m.buyer.api, &on_solana).await, json!(["eip155:36963"]));
    Org::create(&m.farebox.admin, "1").await.buy(&on_solana).await.paid();
    m.try_list(json!({"wallet": wallet["id"], "rails": [SEPOLIA]}))
        .await
        .fails(400, "invalid_request");
}

#[tokio::test]
async fn farebox_sell_takes_payment_through_the_official_facilitator_and_keeps_its_url() {
    let (anvil, upstream, folder) =
        (Anvil::start().await, Upstream::start().await, tempfile::tempdir().unwrap());
    let (official, seller, secret) =
        (anvil.official_facilitator().await, new_signer().address(), B256::new(rand::random()));
    anvil
        .mint(farebox_wire::evm::Signer::from_secret(secret.0).unwrap().address(), 100 * CENT)
        .await;
    let (relay, port, mut urls) =
        (Relay::to(&official.url).await, next_port().to_string(), Vec::new());
    let sell = |pay_to: &str, price: &str| {
        let mut sell = farebox();
        sell.current_dir(&folder).env("FAREBOX_LOG", "error").env("TOKEN", "Bearer t");
        sell.args([
            "sell",
            &upstream.url,
            "--price",
            price,
            "--pay-to",
            pay_to,
            "--network",
            "base-sepolia",
        ]);
        sell.args([
            "--facilitator",
            &relay.url,
            "--listen",
            &port,
            "--facilitator-header-env",
            "Authorization=TOKEN",
        ]);
        sell
    };
    assert!(exits(2, &mut sell("0x12", PRICE)).await.contains("--pay-to"));
    for (price, total) in [("0.01", 2), ("0.02", 6)] {
        let mut server =
            Process::start(sell(&seller.to_string(), price).args(["--rpc", &anvil.api.base]))
                .await
                .unwrap();
        let mut fetch = script("x402_fetch.js");
        assert!(
            succeeds(fetch.env("URL", &server.url).env("PRIVATE_KEY", secret.to_string()))
                .await
                .contains("\"status\":200")
        );
        let paid = succeeds(
            farebox()
                .args(["pay", &server.url, "--max", price])
                .env("FAREBOX_PRIVATE_KEY", secret.to_string()),
        )
        .await;
        assert!(paid.starts_with("call "));
        assert_eq!(anvil.balance(seller).await, total * CENT);
        signal(server.pid(), rustix::process::Signal::TERM);
        assert!(server.exit().await.success());
        urls.push(server.url);
    }
    assert_eq!(urls[0], urls[1]);
    assert!(
        relay.calls.lock().iter().all(|(_, headers, _)| headers["authorization"] == "Bearer t")
    );
}

#[tokio::test]
async fn x402_express_settles_through_our_facilitator_and_x402conf_passes() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let facilitator = format!("{}/facilitator", m.farebox.admin.base);
    let mut express = script("express_seller.js");
    express.arg(&facilitator).arg(m.seller.signer.address().to_string());
    let express = Process::start(&mut express).await.unwrap();
    let result = stock_client("x402_fetch.js", &m.buyer, &format!("{}/0", express.url)).await;
    assert_eq!(json!([result["status"], result["receipt"]["success"]]), json!([200, true]));
    anvil.has_sold(&m, 1).await;

    for (check, url) in [("resource", &m.url), ("live", &facilitator)] {
        let mut x402conf =
            tokio::process::Command::new(in_repo("tests/clients/.venv/bin/x402conf"));
        x402conf.current_dir(&m.farebox.folder).env("NO_PROXY", "127.0.0.1");
        println!("{}", succeeds(x402conf.args([check, "--fail-on-error", url])).await);
    }
}

#[tokio::test]
async fn the_built_in_networks_agree_with_the_official_tables() {
    let official: Value = succeeds(&mut script("default_assets.js")).await.parse().unwrap();
    let is_usdc = |asset: &Value| {
        text(&asset["symbol"]).starts_with("USDC") && asset["assetTransferMethod"].is_null()
    };
    for (id, assets) in official.as_object().unwrap() {
        let is_known = farebox_wire::networks::KNOWN.iter().any(|known| known.id == id);
        assert!(is_known || !(id.starts_with("eip155:") && is_usdc(&assets[0])), "{id}");
    }
    for known in farebox_wire::networks::KNOWN {
        let asset = &official[known.id][0];
        assert_eq!(json!([asset["asset"], asset["decimals"]]), json!([known.usdc, 6]));
        assert!(is_usdc(asset), "{asset}");
        if known.id.starts_with("eip155:") {
            assert_eq!(json!([asset["name"], asset["version"]]), json!([known.domain, "2"]));
        }
    }
}

#[tokio::test]
async fn start_up_refuses_a_node_of_another_chain_or_a_token_with_another_domain() {
    let (anvil, folder) = (Anvil::start().await, tempfile::tempdir().unwrap());
    let own = anvil.own(&anvil.api.base);
    for (config, cause) in [
        (own.replace("base-sepolia", "base"), "chain id is 84532"),
        (own.clone() + "name = 'USD Coin'", "EIP-712 name"),
        (own.replace("key_file", "key_env = 'UNSET'\n#"), "UNSET is not set"),
    ] {
        std::fs::write(folder.path().join("farebox.toml"), config).unwrap();
        let said =
            exits(1, farebox().args(["serve", "--listen", "0", "--data"]).arg(folder.path())).await;
        assert!(said.contains(cause), "{said}");
    }
}
