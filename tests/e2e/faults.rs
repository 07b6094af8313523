//! Real processes that die, freeze and run out of disk while buyers pay.

use std::{collections::BTreeSet, io::Write, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use rustix::process::Signal;
use tokio::{process::Command, time::sleep};

use crate::harness::*;

/// A frozen rail takes 3 s to refuse a buyer, and stays frozen for two refusals. The lease outlasts
/// that, since a busy machine can miss the one second in which a late report still counts.
const LEASE_OUTLASTS_FREEZE: &str = "[plane]\ndeadline_ms = 1000\n[x402]\nhandler_timeout_ms = 2000\nlease_ms = 12000\nrefund_window_ms = 13000\nreconcile_interval_ms = 200\n";

/// A peer can be restarted so soon that few buyers miss it.
async fn keep_killing(m: &Market, app: &str) {
    loop {
        sleep(Duration::from_secs(2)).await;
        if let Some(&pid) = m.farebox.pids().await.get(app) {
            signal(pid, Signal::KILL);
        }
    }
}

/// The peer stays away until buyers have been refused, so a hang would fail the test.
async fn each_peer_fails_closed(timers: &str, fault: Signal) {
    let m = Market::run(timers, Mode::Processes).await;
    let load = Load::new(&m).await;
    let faults = async {
        for app in ["marketplace", "wallets", "ledger", "x402"] {
            load.gets(20, 200).await;
            let pid = m.farebox.pids().await[app];
            assert!(signal(pid, fault));
            tokio::select! {
                () = load.gets(BUYERS as u64, 503) => {}
                () = keep_killing(&m, app), if fault == Signal::KILL => {}
            }
            if fault == Signal::STOP {
                let served = load.receipts.borrow().len();
                m.buyer.api.at(Method::GET, &m.url).answer().await.fails(503, "unavailable");
                assert_eq!(load.receipts.borrow().len(), served, "{app}");
                signal(pid, Signal::CONT);
            }
        }
        load.gets(20, 200).await;
    };
    load.during(&[&m.url], faults).await;
    assert_eq!(load.statuses.borrow().keys().collect::<Vec<_>>(), [&200, &503]);
    assert_eq!(BTreeSet::from_iter(m.upstream.settlements()).len(), m.upstream.count());
    assert_eq!(load.reckon(&m, &mut m.farebox.verify()).await, 0);
}

#[tokio::test]
async fn with_a_peer_killed_priced_requests_are_503_until_it_is_back() {
    each_peer_fails_closed(TIMERS, Signal::KILL).await;
}

#[tokio::test]
async fn with_a_peer_frozen_priced_requests_are_503_until_it_is_back() {
    each_peer_fails_closed(LEASE_OUTLASTS_FREEZE, Signal::STOP).await;
}

#[tokio::test]
async fn the_books_survive_200_random_kills_under_load() {
    let mut m = Market::run(TIMERS, Mode::Processes).await;
    let (load, url, mut rng) = (Load::new(&m).await, m.url.clone(), StdRng::seed_from_u64(402));
    let faults = async {
        for kill in 1..=200 {
            // Each kill lands on a system that is taking money.
            load.gets(3, 200).await;
            sleep(Duration::from_millis(rng.random_range(0..30))).await;
            if rng.random_bool(0.1) {
                m.farebox.kill().await;
                m.farebox.restart().await;
            } else {
                let mut pids = m.farebox.pids().await;
                pids.retain(|app, _| {
                    !["tools", "facilitator", "metering", "console"].contains(&app.as_str())
                });
                let (app, pid) = pids.into_iter().choose(&mut rng).unwrap();
                assert!(signal(pid, Signal::KILL));
                let gone = async || {
                    (m.farebox.pids().await.get(&app) != Some(&pid))
                        .then_some(())
                        .ok_or(format!("{app} lives"))
                };
                eventually(gone).await;
            }
            if kill % 50 == 0 {
                m.farebox.books_balance().await;
            }
        }
    };
    load.during(&[&url], faults).await;
    load.reckon(&m, &mut m.farebox.verify()).await;
}

#[tokio::test]
async fn a_full_disk_is_503_and_loses_nothing() {
    let m = Market::run(TIMERS, Mode::SmallDisk).await;
    let (load, pid) = (Load::new(&m).await, m.farebox.process.pid().to_string());
    let filler = format!("/proc/{pid}/cwd/data/filler");
    let faults = async {
        load.gets(10, 200).await;
        let mut file = std::fs::File::create(&filler).unwrap();
        let full =
            std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
        let is_unready = async || {
            let answer = m.farebox.admin.get("/readyz").await;
            assert_eq!((answer.status, &answer.json()["down"]), (503, &json!(["disk"])));
        };
        is_unready().await;
        load.gets(100, 503).await;
        is_unready().await;
        file.set_len(0).unwrap();
        m.farebox.ready().await;
        load.gets(20, 200).await;
    };
    load.during(&[&m.url], faults).await;
    assert!(m.farebox.log().contains("disk is full"));
    assert_eq!(load.statuses.borrow().keys().collect::<Vec<_>>(), [&200, &503]);
    let mut verify = Command::new("nsenter");
    verify.args([
        "--target",
        &pid,
        "--user",
        "--mount",
        "--preserve-credentials",
        env!("CARGO_BIN_EXE_farebox"),
    ]);
    assert_eq!(load.reckon(&m, verify.args(m.farebox.verify().as_std().get_args())).await, 0);
}
