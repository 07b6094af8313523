//! Farebox and its peers, in turn, under the same load.

use std::time::Duration;

use crate::{
    figures::Sample,
    harness::*,
    load,
    subject::{Subject, peer_binary},
};

pub const CONNECTIONS: usize = 32;
pub const SECONDS: u64 = 4;
pub const ROUNDS: usize = 3;
/// More than any of them serves.
pub const MOST_A_SECOND: usize = 20_000;

const COLUMNS: [(&str, usize); 7] = [
    ("Paid a second", 0),
    ("402s a second", 0),
    ("p50 ms", 1),
    ("p99 ms", 1),
    ("p50 ms, 1 connection", 2),
    ("CPU µs a payment", 0),
    ("RSS MB", 0),
];

async fn round(subject: &mut Subject, most_a_second: usize) -> [f64; COLUMNS.len()] {
    let (paid, cpu) = subject.sell(CONNECTIONS, SECONDS, most_a_second).await;
    let rss = subject.rss_mb();
    let (alone, _) = subject.sell(1, 1, most_a_second).await;
    let requests: Vec<_> = subject.urls.iter().map(|url| load::request(url, "")).collect();
    let (address, duration) = (subject.address(), Duration::from_secs(SECONDS));
    let unpaid = load::run(load::Plan {
        address,
        requests: &requests,
        connections: CONNECTIONS,
        duration,
        once: false,
        rest: Duration::ZERO,
    })
    .await;
    assert_eq!(unpaid.statuses.keys().collect::<Vec<_>>(), [&402], "{}", subject.name);
    let latencies = &paid.latencies_ms;
    [
        paid.rate(200),
        unpaid.rate(402),
        latencies.median(),
        latencies.quantile(0.99),
        alone.latencies_ms.median(),
        cpu,
        rss,
    ]
}

/// With `all`, also measures `@x402/express` and Farebox's other shapes.
pub async fn run(all: bool) {
    let stub = Process::start(peer_binary().arg("facilitator")).await.unwrap();
    let cluster = Cluster::start().await;
    let mut subjects = vec![
        Subject::farebox("Farebox", Mode::Suite, "builtin:hello").await,
        Subject::peer("`x402-axum`", peer_binary().arg("server"), &stub.url).await,
    ];
    if all {
        subjects.extend([
            Subject::peer(
                "`@x402/express`",
                script("express_seller.js").env("NODE_ENV", "production"),
                &stub.url,
            )
            .await,
            Subject::farebox(
                "Farebox, to an upstream",
                Mode::Suite,
                &format!("{}/supported", stub.url),
            )
            .await,
            Subject::farebox("Farebox, `--processes`", Mode::Processes, "builtin:hello").await,
            Subject::on_postgres(&cluster).await,
        ]);
    }
    let mut figures = vec![[(); COLUMNS.len()].map(|()| Sample::default()); subjects.len()];
    // Signing takes longer than the load does, so each gets only what it could come to need.
    let mut needs = Vec::new();
    for subject in &mut subjects {
        let (warm_up, _) = subject.sell(CONNECTIONS, 1, MOST_A_SECOND).await;
        needs.push(1000 + 2 * warm_up.rate(200) as usize);
    }
    for _ in 0..ROUNDS {
        for ((subject, columns), most) in subjects.iter_mut().zip(&mut figures).zip(&needs) {
            columns
                .iter_mut()
                .zip(round(subject, *most).await)
                .for_each(|(column, figure)| column.0.push(figure));
        }
    }
    println!(
        "| Server | {} |\n|---|{}",
        COLUMNS.map(|(name, _)| name).join(" | "),
        "---|".repeat(COLUMNS.len())
    );
    for (subject, columns) in subjects.iter().zip(&figures) {
        subject.reckon().await;
        let cells: Vec<_> = columns
            .iter()
            .zip(COLUMNS)
            .map(|(column, (_, places))| format!("{column:.places$}"))
            .collect();
        println!("| {} | {} |", subject.name, cells.join(" | "));
    }
    for (peer, columns) in
        subjects.iter().zip(&figures).filter(|(subject, _)| subject.farebox.is_none())
    {
        let [paid, unpaid] =
            [0, 1].map(|column| figures[0][column].median() / columns[column].median());
        println!(
            "\nFarebox serves {paid:.2} times the paid requests of {}, and {unpaid:.2} times its 402s.",
            peer.name
        );
    }
}
