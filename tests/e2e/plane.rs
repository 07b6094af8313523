//! The rail over gRPC, for services outside the host.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use farebox_plane::{
    Ledger, Principal, Rail, Remote,
    rail::{Caller, CompleteRequest, Outcome, SettleRequest, Unheard},
};

use crate::{enforce::sells, harness::*};

fn socket(m: &Market) -> std::path::PathBuf {
    m.farebox.data_dir().join("run/plane.sock")
}

#[tokio::test]
async fn an_independent_grpc_client_gets_a_challenge_and_then_a_receipt() {
    let m = Market::open().await;
    let settle = async |request: Value| -> Value {
        let mut client = script("grpc_settle.py");
        client.arg(socket(&m)).args([m.buyer.api.key.clone().unwrap(), request.to_string()]);
        serde_json::from_str(&succeeds(&mut client).await).unwrap()
    };
    let challenge = settle(json!({"resource": m.listing_id()})).await;
    let payment = Payment::new(
        &serde_json::from_str(&text(&challenge["challenge"]["paymentRequired"])).unwrap(),
        &m.buyer.signer,
    );
    let paid = json!({"resource": m.listing_id(), "payment": payment.header()});
    let receipt = settle(paid.clone()).await["receipt"].take();
    assert_eq!(
        json!([receipt["settlementId"], receipt["payer"]]),
        json!([payment.id(), m.buyer.id])
    );
    // With no promise to report, settled is delivered.
    m.has_sold(1).await;
    assert_eq!(settle(paid).await["refusal"]["reason"], "payment_spent");
}

#[tokio::test]
async fn a_caller_who_promises_to_report_decides_between_paid_and_void() {
    let m = Market::open().await;
    let (rail, key) =
        (Remote::unix(&socket(&m)).unwrap(), Caller::Key(m.buyer.api.key.clone().unwrap()));
    for delivered in [false, true] {
        let payment = Some(m.buyer.sign(&m.url).await.header());
        let request = SettleRequest {
            resource: m.listing_id().into(),
            payment,
            will_complete: true,
            ..Default::default()
        };
        let Ok(Outcome::Receipt(receipt)) = rail.settle(key.clone(), request).await else {
            panic!("no receipt")
        };
        m.seller.has("0.00", PRICE).await;
        let report = |delivered| CompleteRequest {
            settlement_id: receipt.settlement_id.clone(),
            attempt: receipt.attempt,
            delivered,
            ..Default::default()
        };
        // The first report stands.
        for said in [delivered, delivered, !delivered] {
            assert_eq!(rail.complete(report(said)).await.unwrap().voided, !delivered);
        }
        m.has_sold(delivered.into()).await;
    }
}

#[tokio::test]
async fn an_outside_caller_can_neither_name_a_payer_nor_reach_the_ledger() {
    let m = Market::open().await;
    let rail = Remote::unix(&socket(&m)).unwrap();
    let payment = Some(m.buyer.sign(&m.url).await.header());
    let claimed = Caller::Known(Principal { org: m.buyer.id.clone(), ..Default::default() });
    let outcome = rail
        .settle(
            claimed,
            SettleRequest { resource: m.listing_id().into(), payment, ..Default::default() },
        )
        .await;
    assert!(matches!(outcome, Ok(Outcome::Refusal(refusal)) if refusal.status == 401));
    assert!(rail.asset(Default::default()).await.is_err() && rail.is_healthy().await);
    for (path, mode) in [(socket(&m), 0o600), (m.farebox.data_dir().join("run"), 0o700)] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, mode);
    }
}

#[tokio::test]
async fn a_service_outside_the_host_sells_through_the_socket_and_fails_closed() {
    let mut m = Market::open().await;
    let service =
        Process::start(example("enforce").args(["127.0.0.1:0", m.listing_id()]).arg(socket(&m)))
            .await
            .unwrap();
    sells(&m, &service.url).await;
    let url = format!("{}/forecast", service.url);
    let payment = m.buyer.sign(&url).await;
    m.farebox.kill().await;
    m.buyer.pay(&url, &payment).await.fails(503, "unavailable");
    m.farebox.restart().await;
    m.buyer.pay(&url, &payment).await.paid();
}

#[tokio::test]
async fn over_tcp_the_plane_needs_tls_and_its_token() {
    let (files, token) = (tempfile::tempdir().unwrap(), "t".repeat(32));
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let mut config = "[plane.tcp]\nlisten = \"127.0.0.1:0\"\n".to_owned();
    for (name, content) in [
        ("cert_file", own.cert.pem()),
        ("key_file", own.signing_key.serialize_pem()),
        ("token_file", token.clone() + "\n"),
    ] {
        fs::write(files.path().join(name), content).unwrap();
        config += &format!("{name} = {:?}\n", files.path().join(name));
    }
    let m = Market::with(&config).await;
    let line: Value = serde_json::from_str(
        m.farebox.log().lines().find(|line| line.contains("the plane is listening")).unwrap(),
    )
    .unwrap();
    let url = format!("https://{}", text(&line["address"]));

    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem();
    for (ca, token) in [(own.cert.pem(), "wrong"), (stranger, &token)] {
        assert!(
            Remote::tls(&url, ca.as_bytes(), token)
                .unwrap()
                .complete(Default::default())
                .await
                .is_err()
        );
    }
    let in_the_clear =
        m.buyer.api.at(Method::POST, &format!("{}/x402/settle", url.replace("https", "http")));
    assert!(in_the_clear.try_answer().await.is_err());

    let arguments = ["127.0.0.1:0", m.listing_id(), &url, "cert_file", "token_file"];
    let service =
        Process::start(example("enforce").current_dir(&files).args(arguments)).await.unwrap();
    sells(&m, &service.url).await;
}

#[tokio::test]
async fn a_lease_that_its_caller_never_heard_of_is_released_by_that_call_alone() {
    let m = Market::open().await;
    let (rail, key) =
        (Remote::unix(&socket(&m)).unwrap(), Caller::Key(m.buyer.api.key.clone().unwrap()));
    let payment = m.buyer.sign(&m.url).await.header();
    let request = SettleRequest {
        resource: m.listing_id().into(),
        payment: Some(payment.clone()),
        will_complete: true,
        call_id: 7,
        ..Default::default()
    };
    assert!(matches!(rail.settle(key, request).await, Ok(Outcome::Receipt(_))));
    for (call_id, voided) in [(8, false), (7, true)] {
        let unheard = Some(Unheard { payment: payment.clone(), call_id, ..Default::default() });
        let reply = rail.complete(CompleteRequest { unheard, ..Default::default() }).await;
        assert_eq!(reply.unwrap().voided, voided);
    }
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_payment_whose_caller_left_while_its_lease_was_written_can_be_sent_again() {
    let m = Market::open().await;
    let rail = Remote::unix(&socket(&m)).unwrap();
    let key = Caller::Key(m.buyer.api.key.clone().unwrap());
    let payment = m.buyer.sign(&m.url).await;
    let request = SettleRequest {
        resource: m.listing_id().into(),
        payment: Some(payment.header()),
        will_complete: true,
        ..Default::default()
    };
    let ledger = m.farebox.stall("ledger");
    let hasty = rail.clone().deadline(Duration::from_millis(1500));
    assert!(hasty.settle(key.clone(), request.clone()).await.is_err());
    tokio::time::sleep(Duration::from_millis(500)).await;
    drop(ledger);
    let unserved = "settlements WHERE payment = 'settled' AND delivery <> 'leased'";
    until("the lease to end", || m.farebox.count("ledger", unserved) == 1).await;
    assert!(matches!(rail.settle(key, request).await, Ok(Outcome::Receipt(_))));
}

#[tokio::test]
async fn a_caller_who_gave_up_before_the_money_moved_has_delivered_nothing() {
    let m = Market::open().await;
    let rail = Remote::unix(&socket(&m)).unwrap().deadline(Duration::from_millis(1500));
    let payment = m.buyer.sign(&m.url).await;
    let request = SettleRequest {
        resource: m.listing_id().into(),
        payment: Some(payment.header()),
        ..Default::default()
    };
    let ledger = m.farebox.stall("ledger");
    assert!(rail.settle(Caller::Key(m.buyer.api.key.clone().unwrap()), request).await.is_err());
    tokio::time::sleep(Duration::from_millis(500)).await;
    drop(ledger);
    until("the debit", || m.farebox.count("ledger", "settlements WHERE settled_ms > 0") == 1).await;
    assert_eq!(m.buyer.receipt(&payment.id()).await.ok()["delivery"], "unserved");
}
