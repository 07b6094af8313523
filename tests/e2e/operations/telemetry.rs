use super::*;

#[tokio::test]
async fn metrics_count_payments_doubts_and_gas_on_a_listener_of_their_own() {
    let (collector, anvil) =
        (Process::start(&mut script("telemetry.py")).await.unwrap(), Anvil::start().await);
    for mode in [Mode::AsConfigured, Mode::Processes] {
        let (address, relay) =
            (format!("127.0.0.1:{}", next_port()), Relay::to(&anvil.api.base).await);
        let config = format!(
            "[telemetry]\nmetrics_listen = {address:?}\n[x402]\nreconcile_interval_ms = 100\nfacilitator_timeout_ms = 1500\n{}",
            anvil.own(&relay.url)
        );
        let m = Market::run(&config, mode).await;
        assert_eq!(m.farebox.admin.get("/metrics").await.status, 404);
        let payment = m.buyer.sign(&m.url).await;
        m.buyer.pay(&m.url, &payment).await.paid();
        m.leases_end().await;
        m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
        anvil.mint(m.buyer.signer.address(), CENT).await;
        relay.on("eth_sendRawTransaction", Reaction::Say(503, String::new()));
        m.buyer
            .buy(&m.list(json!({"rails": [SEPOLIA]})).await)
            .await
            .fails(503, "payment_in_doubt");

        let read = async || {
            let page = Api::new(&format!("http://{address}")).get("/metrics").await.body;
            let parsed = Api::new(&collector.url)
                .request(Method::POST, "/metrics")
                .body(page)
                .answer()
                .await
                .ok();
            // The store has writes of its own, so its queue is empty only most of the time.
            (parsed["farebox_oldest_doubt_seconds"].as_f64() > Some(1.0)
                && parsed["farebox_store_queue_depth ledger"] == 0.0)
                .then(|| parsed.clone())
                .ok_or(parsed.to_string())
        };
        let metrics = eventually(read).await;
        for (name, value) in [
            ("farebox_payments_total ledger paid", 1.0),
            ("farebox_payments_total ledger payment_spent", 1.0),
            ("farebox_payment_seconds_count ledger", 2.0),
            ("farebox_deliveries_total delivered", 1.0),
            ("farebox_doubts", 1.0),
            ("farebox_app_up x402", 1.0),
        ] {
            assert_eq!(metrics[name], value, "{name} in {metrics}");
        }
        assert!(
            metrics[format!("farebox_relayer_gas {SEPOLIA}")].as_f64() > Some(0.0),
            "{metrics}"
        );
    }
}

#[tokio::test]
async fn one_trace_follows_a_payment_across_the_processes_and_to_the_upstream() {
    let collector = Process::start(&mut script("telemetry.py")).await.unwrap();
    let config = format!(
        "trusted_proxies = ['127.0.0.1']\n[telemetry]\notlp = {:?}\nsample = 0",
        collector.url
    );
    let mut m = Market::run(&config, Mode::Processes).await;
    let (trace, url) = ("ab".repeat(16), m.at("/private-path"));
    let payment = m.buyer.sign(&url).await;
    m.buyer
        .paying(&url, &payment)
        .header("traceparent", format!("00-{trace}-{}-01", "cd".repeat(8)))
        .answer()
        .await
        .paid();
    assert!(m.upstream.last().headers["traceparent"].to_str().unwrap().contains(&trace));
    m.farebox.terminate();
    m.farebox.process.exit().await;

    let spans = Api::new(&collector.url).get("/spans").await.ok();
    let (all, spans) = (spans.to_string(), spans.as_array().unwrap());
    assert!(spans.iter().all(|span| span["trace"] == trace.as_str()), "{all}");
    for (service, name) in [
        ("farebox", "gateway"),
        ("farebox-gateway", "handler"),
        ("farebox-ledger", "move money"),
        ("farebox-ledger", "/x402/settle"),
        ("farebox-ledger", "/x402/complete"),
    ] {
        assert!(
            spans.iter().any(|span| span["service"] == service && span["name"] == name),
            "no {name} in {all}"
        );
    }
    assert!(
        all.contains(&payment.id())
            && !all.contains("private-path")
            && !all.contains(m.buyer.api.key.as_ref().unwrap())
    );
}
