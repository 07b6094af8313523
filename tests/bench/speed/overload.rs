//! Far more buyers at once than Farebox admits.

use std::time::Duration;

use crate::{
    compare::{CONNECTIONS, MOST_A_SECOND, SECONDS},
    harness::*,
    load,
    subject::Subject,
};

/// Five times the payments that the rail works on at once.
const CROWD: usize = 5 * 1024;
const WAVES: usize = 3;

pub async fn run() {
    let mut farebox = Subject::farebox("Farebox", Mode::Suite, "builtin:hello").await;
    farebox.sell(CONNECTIONS, 1, MOST_A_SECOND).await;
    let mut peak: f64 = 0.0;
    for connections in [CONNECTIONS, 16 * CONNECTIONS] {
        peak = peak.max(farebox.sell(connections, SECONDS, MOST_A_SECOND).await.0.rate(200));
    }
    println!("The peak is {peak:.0} paid requests a second.\n");
    println!(
        "| After a 503, {CROWD} buyers | Offered, in peaks | Paid a second | Of the peak | RSS MB after each wave |\n|---|---|---|---|---|"
    );
    for (manner, rest) in [
        ("wait for `Retry-After`", Duration::from_secs(1)),
        ("wait 100 ms", Duration::from_millis(100)),
        ("retry at once", Duration::ZERO),
    ] {
        let (mut offered, mut paid, mut memory) = (0.0, 0.0, Vec::new());
        for _ in 0..WAVES {
            let requests = farebox.paid_requests(MOST_A_SECOND * SECONDS as usize).await;
            let (address, duration) = (farebox.address(), Duration::from_secs(SECONDS));
            let run = load::run(load::Plan {
                address,
                requests: &requests,
                connections: CROWD,
                duration,
                once: true,
                rest,
            })
            .await;
            assert!(
                run.statuses.keys().all(|status| [200, 503].contains(status)),
                "{:?}",
                run.statuses
            );
            farebox.sold += run.count(200);
            (offered, paid) = (offered + run.rate(200) + run.rate(503), paid + run.rate(200));
            memory.push(format!("{:.0}", farebox.rss_mb()));
        }
        let [offered, paid] = [offered, paid].map(|sum| sum / WAVES as f64);
        println!(
            "| {manner} | {:.1} | {paid:.0} | {:.0}% | {} |",
            offered / peak,
            100.0 * paid / peak,
            memory.join(", ")
        );
    }
    farebox.reckon().await;
}
