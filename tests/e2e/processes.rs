//! The supervisor.

use rustix::process::Signal;

use crate::harness::*;

fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn each_app_is_a_process_that_is_gone_when_the_host_is() {
    let mut m = Market::run("", Mode::Processes).await;
    let pids = m.farebox.pids().await;
    let table = succeeds(farebox().arg("apps").env("FAREBOX_URL", &m.farebox.admin.base)).await;
    let rail: Vec<_> =
        table.lines().find(|line| line.starts_with("x402")).unwrap().split_whitespace().collect();
    assert_eq!(rail, ["x402", "beta", &pids["x402"].to_string(), "up", "0"]);
    assert_eq!(pids["x402"], pids["ledger"]);
    for (app, pid) in pids.iter().filter(|(app, _)| *app != "x402") {
        assert_eq!(
            std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap(),
            format!("farebox\0plugin\0{app}\0")
        );
    }
    assert!(signal(pids["ledger"], Signal::STOP));
    m.farebox.kill().await;
    until("the children's end", || !pids.values().any(|pid| is_running(*pid))).await;
}

#[tokio::test]
async fn a_frozen_app_is_named_by_readyz_and_then_replaced() {
    let m =
        Market::run("[plane]\ndeadline_ms = 1000\nrestart_after_ms = 4000", Mode::Processes).await;
    let frozen = m.farebox.pids().await["iam"];
    assert!(signal(frozen, Signal::STOP));
    eventually(async || {
        let answer = m.farebox.admin.get("/readyz").await;
        (answer.status == 503 && answer.json()["down"] == json!(["iam"]))
            .then_some(())
            .ok_or(answer.body)
    })
    .await;
    m.buyer.api.at(Method::GET, &m.url).answer().await.fails(503, "unavailable");
    m.farebox.admin.get("/healthz").await.ok();
    m.farebox.ready().await;
    assert!(!is_running(frozen));
    m.buyer.buy(&m.url).await.paid();
}

#[tokio::test]
async fn an_app_that_cannot_start_is_retried_with_backoff() {
    let m = Market::run("", Mode::Processes).await;
    let format = m.farebox.set_format("wallets", "999");
    assert!(signal(m.farebox.pids().await["wallets"], Signal::KILL));
    until("a longer backoff", || m.farebox.log().contains("\"backoff_ms\":400")).await;
    assert!(m.farebox.log().contains("a newer Farebox wrote this store"));
    m.farebox.set_format("wallets", &format);
    m.farebox.ready().await;
    m.buyer.buy(&m.url).await.paid();
}

/// Serves one payment, and signals the rail while the upstream holds the answer.
async fn deliver_through_rail_fault(m: &Market, fault: Signal) -> Payment {
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let request = tokio::spawn(m.buyer.paying(&m.url, &payment).answer());
    m.upstream.called(1).await;
    assert!(signal(m.farebox.pids().await["x402"], fault));
    m.upstream.release();
    request.await.unwrap().paid();
    payment
}

#[tokio::test]
async fn a_delivery_made_while_the_rail_is_dead_is_still_paid_for_once() {
    let m = Market::run("", Mode::Processes).await;
    let payment = deliver_through_rail_fault(&m, Signal::KILL).await;
    m.has_sold(1).await;
    m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
}

#[tokio::test]
async fn a_delivery_is_paid_for_once_when_a_frozen_rail_is_replaced_after_its_lease() {
    let m = Market::run(&format!("{QUICK}[plane]\nrestart_after_ms = 3000"), Mode::Processes).await;
    let frozen = m.farebox.pids().await["x402"];
    let payment = deliver_through_rail_fault(&m, Signal::STOP).await;
    until("the frozen rail's end", || !is_running(frozen)).await;
    m.farebox.ready().await;
    assert_ne!(m.buyer.buy(&m.url).await.paid(), payment.id());
    m.has_sold(2).await;
}

#[tokio::test]
async fn the_edge_exposes_no_plane_route_and_believes_no_inbound_principal() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let m = Market::run("", Mode::Processes).await;
    let anonymous = m.buyer.api.anonymous();
    for path in ["/farebox.Ledger/TopUp", "/x402/complete"] {
        anonymous.post(path, json!({})).await.fails(404, "not_found");
    }
    assert_eq!(
        raw("POST", &format!("{}/v1/ledger/../../farebox.Ledger/TopUp", anonymous.base), "").await,
        404
    );
    let forged = farebox_kit::Principal { org: m.buyer.id.clone(), ..Default::default() };
    let forged = STANDARD.encode(prost::Message::encode_to_vec(&forged));
    anonymous
        .request(Method::GET, "/v1/ledger/balance")
        .header("x-farebox-principal", forged)
        .answer()
        .await
        .fails(401, "unauthorized");
}
