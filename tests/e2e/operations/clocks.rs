//! A system clock that is wrong, by libfaketime.

use std::fs;

use tokio::process::Command;

use super::*;

/// The program, with only its wall clock faked.
fn faked() -> Command {
    let libraries = fs::read_dir("/usr/lib").unwrap().flatten();
    let mut libraries = libraries.map(|folder| folder.path().join("faketime/libfaketimeMT.so.1"));
    let library = libraries.find(|library| library.exists()).expect("tests/setup installs it");
    let mut command = farebox();
    command.env("LD_PRELOAD", library).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command
}

#[tokio::test]
async fn a_pass_ends_at_one_time_however_long_its_requests_take() {
    let mut m = Market::run("", Mode::AsConfigured).await;
    m.edit(json!({"accessSeconds": 3600})).await.ok();
    m.farebox.kill().await;
    // Each reading of this clock is 2 ms after the one before.
    m.farebox.restart_by(faked().env("FAKETIME", "+0 i0.002")).await;

    let (first, second) = (m.buyer.buy(&m.url).await, m.buyer.buy(&m.url).await);
    let receipt = m.buyer.receipt(&first.paid()).await.ok();
    let ends = [&first, &second].map(|answer| answer.header("x-farebox-pass-until"));
    assert_eq!(ends, [Some(&*text(&receipt["passUntil"])); 2]);
}

#[tokio::test]
async fn a_clock_that_was_a_day_fast_at_boot_delays_no_refund() {
    let mut m = Market::run(QUICK, Mode::AsConfigured).await;
    let offset = m.farebox.folder.path().join("offset");
    let mut fast = faked();
    fast.env("FAKETIME_TIMESTAMP_FILE", &offset).env("FAKETIME_NO_CACHE", "1");
    fs::write(&offset, "+1d").unwrap();
    m.farebox.kill().await;
    m.farebox.reconfigure(|config| config.replace("= 1000", "= 1999"));
    m.farebox.restart_by(&mut fast).await;
    fs::write(&offset, "+0").unwrap();

    m.upstream.hold();
    let request = tokio::spawn(m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).try_answer());
    m.upstream.called(1).await;
    m.farebox.kill().await;
    assert!(request.await.unwrap().is_err());
    assert_eq!(
        m.farebox
            .count("ledger", "settlements WHERE open AND refund_at_ms - created_ms > 86000000"),
        1
    );
    m.farebox.restart().await;
    m.has_sold(0).await;
    assert_eq!(m.at_rest().await["payments"], json!({"refunded": 1}));
}

#[tokio::test]
async fn a_replica_corrects_deadlines_that_a_fast_database_clock_has_set() {
    let cluster = Cluster::start().await;
    let (mut m, [other, _]) = three(&cluster.database(), &QUICK.replace("= 1000", "= 1999")).await;
    m.upstream.hold();
    let request = tokio::spawn(m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).try_answer());
    m.upstream.called(1).await;
    m.farebox.kill().await;
    assert!(request.await.unwrap().is_err());
    let ahead = "UPDATE settlements SET lease_until_ms = lease_until_ms + 86400000, refund_at_ms = refund_at_ms + 86400000, version = version + 1";
    other.sql("ledger", ahead);
    assert_eq!(m.at_rest().await["payments"], json!({"refunded": 1}));
}
