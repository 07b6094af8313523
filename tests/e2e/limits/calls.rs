use tokio_util::sync::CancellationToken;

use super::*;

/// Another publisher, whose upstream answers. Returns the listing's URL.
async fn neighbour(m: &Market) -> String {
    let org = Org::create(&m.farebox.admin, "0").await;
    let listing = json!({"name": "b", "price": PRICE, "wallet": org.link().await, "upstream": Upstream::start().await.url});
    text(&org.api.post("/v1/marketplace/listings", listing).await.ok()["url"])
}

#[tokio::test]
async fn a_publisher_who_hangs_fills_only_their_own_places_and_the_next_buyer_pays_nothing() {
    let m = limited("max_calls_per_listing = 4\nmax_calls_per_org = 6\nmax_calls_per_address = 3")
        .await;
    let (second, tool) = (m.list(json!({})).await, m.list_tool("slow", json!({})).await);
    let pay =
        async |from, url| Stranger(from).get(url, &paying(&m, &m.buyer.sign(url).await)).await;
    let mut hung = Vec::new();
    m.upstream.hold();
    for (from, url, count, limit) in [
        (1, &m.url, 3, "max_calls_per_address"),
        (2, &m.url, 1, "max_calls_per_listing"),
        (3, &second, 2, "max_calls_per_org"),
    ] {
        hung.extend(join_all((0..count).map(|_| pay(from, url))).await);
        m.upstream.called(hung.len()).await;
        is_refused(&mut pay(from, url).await, limit).await;
        m.farebox.reached(&format!("limits.{limit}"), 1).await;
    }
    // With a process for each app, tools have places of their own.
    if std::env::var_os("FAREBOX_TEST_PROCESSES").is_none() {
        m.buyer.buy_tool(&text(&tool["tool"]), json!({})).await.fails("overloaded");
    }
    assert_eq!(m.farebox.count("ledger", "settlements"), 6);
    m.buyer.buy(&neighbour(&m).await).await.paid();

    m.upstream.release();
    assert_eq!(join_all(hung.into_iter().map(status)).await, [Some(200); 6]);
    m.buyer.buy(&m.url).await.paid();
}

#[tokio::test]
async fn a_tool_that_hangs_is_bounded_too() {
    let m = limited("max_calls_per_listing = 1").await;
    m.list_tool("slow", json!({})).await;
    m.upstream.hold();
    let refused = async {
        m.upstream.called(1).await;
        m.buyer.buy_tool("slow", json!({"a": 1})).await.fails("overloaded");
        m.upstream.release();
    };
    tokio::join!(m.buyer.buy_tool("slow", json!({})), refused).0.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_low_limit_on_open_files_is_raised_or_else_the_limits_are_fitted_to_it() {
    let mut m = Market::watched("").await;
    let (free, other) = (m.list(json!({"price": "0"})).await, neighbour(&m).await);
    m.upstream.hold();
    for (files, is_fitted) in [("300:8192", false), ("600:600", true)] {
        m.farebox.kill().await;
        let mut limited = tokio::process::Command::new("prlimit");
        limited.arg(format!("--nofile={files}")).arg(env!("CARGO_BIN_EXE_farebox"));
        m.farebox.restart_by(&mut limited).await;
        let (before, mut hung) = (m.upstream.count(), Vec::new());
        for at in 0..200 {
            hung.push(Stranger(at).get(&free, "").await);
        }
        match is_fitted {
            true => m.farebox.reached("limits.max_calls_per_listing", 150).await,
            false => m.upstream.called(before + 200).await,
        }
        m.buyer.buy(&other).await.paid();
    }
    assert!(!m.farebox.log().contains("Too many open files"));
}

#[tokio::test]
async fn a_facilitator_that_hangs_overloads_its_own_network_and_no_other() {
    let (anvil, hung) = (Anvil::start().await, Relay::to("").await);
    hung.rule(|_, _| Reaction::Say(503, String::new()));
    let config = format!(
        "[limits]\nmax_payments_per_network = 4\nmax_calls_per_listing = 4\n{}\n[[networks]]\nid = 'base'\nfacilitator = {:?}",
        anvil.own(&anvil.api.base),
        hung.url
    );
    let m = Market::watched(&config).await;
    anvil.mint(m.buyer.signer.address(), 100 * CENT).await;
    hung.calls.lock().clear();
    hung.on("verify", Reaction::After(CancellationToken::new()));
    let challenge = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge();
    let on = |network: &str| {
        let mut only = challenge.clone();
        only["accepts"].as_array_mut().unwrap().retain(|terms| terms["network"] == network);
        Payment::new(&only, &m.buyer.signer)
    };
    let mut waiting = Vec::new();
    for _ in 0..4 {
        waiting.push(Stranger(1).get(&m.url, &paying(&m, &on("eip155:8453"))).await);
    }
    until("four calls", || hung.count("verify") == 4).await;
    eventually(async || {
        let refusal = m.buyer.pay(&m.url, &on("eip155:8453")).await.fails(503, "overloaded");
        refusal.contains("limits.max_payments_per_network").then_some(()).ok_or(refusal)
    })
    .await;
    m.farebox.reached("limits.max_payments_per_network", 1).await;
    for network in [SEPOLIA, "eip155:36963"] {
        m.buyer.pay(&m.url, &on(network)).await.paid();
    }
}
