//! An honest buyer's payments, while strangers flood the server.

mod market;
mod strangers;

use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use self::{market::Targets, strangers::Flood};
use crate::{figures::Sample, harness::*};

const EACH_FOR: Duration = Duration::from_secs(10);
const ALL_FOR: Duration = Duration::from_secs(60);
const PAY_EVERY: Duration = Duration::from_millis(10);
const HONEST: Stranger = Stranger(200);

/// Pays on a new connection each time, and gives how long each took, in milliseconds.
async fn buy(targets: &Targets, duration: Duration) -> Sample {
    let (started, mut ticks, mut taken) = (Instant::now(), interval(PAY_EVERY), Sample::default());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while started.elapsed() < duration {
        let request = targets.honest.request("");
        ticks.tick().await;
        let sent = Instant::now();
        let answer = read_answer(&mut HONEST.send(&targets.base, &request).await).await;
        let (status, body) = answer.expect("the honest buyer was cut off");
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
        taken.0.push(sent.elapsed().as_secs_f64() * 1e3);
    }
    taken
}

/// Prints a row: the buyer's times in quiet, and then under `floods`, on a server that has just started.
async fn measure(
    m: &mut Market,
    targets: &Targets,
    name: &str,
    floods: &[Flood],
    duration: Duration,
) {
    market::restart_capped(m).await;
    let quiet = buy(targets, EACH_FOR).await.quantile(0.99);
    let (stop, pid) = (CancellationToken::new(), m.farebox.process.pid());
    let flooding = strangers::start(floods.to_vec(), targets.clone(), stop.clone());
    let taken = buy(targets, duration).await;
    let (p99, most, peak_mb) = (taken.quantile(0.99), taken.quantile(1.0), memory_mb(pid, "VmHWM"));
    stop.cancel();
    let answers = flooding.join().unwrap();
    println!(
        "| {name} | {quiet:.1} | {p99:.1} | {:.1} | {most:.0} | {peak_mb:.0} | {answers:?} |",
        p99 / quiet
    );
    // What the strangers left in flight ends with their upstream's connections.
    sleep(Duration::from_secs(2)).await;
}

pub async fn run() {
    println!(
        "| Flood | Quiet p99 ms | p99 ms | Times | Slowest ms | Peak RSS MB | The strangers' answers |"
    );
    println!("|---|---|---|---|---|---|---|");
    // The honest buyer shares this process with the floods, and must not wait for their sockets.
    farebox_kit::limits::open_files::make_room(20_000);
    let only = std::env::var("FAREBOX_FLOOD").unwrap_or_default();
    let cluster = Cluster::start().await;
    for database in [None, Some(cluster.database())] {
        let engine = if database.is_some() { "PostgreSQL" } else { "SQLite" };
        let (mut m, targets) = market::open(database.as_ref()).await;
        let alone = Flood::ALL.iter().filter(|flood| database.is_none() || flood.is_search());
        let alone = alone.map(|flood| (flood.name(), std::slice::from_ref(flood), EACH_FOR));
        for (name, floods, duration) in
            alone.chain([("All at once".into(), &Flood::ALL[..], ALL_FOR)])
        {
            let name = format!("{name}, on {engine}");
            if name.contains(&only) {
                measure(&mut m, &targets, &name, floods, duration).await;
            }
        }
        let kept_mb = m
            .farebox
            .sql("ledger", "SELECT coalesce(sum(length(answer)), 0) / 1000000 FROM answers");
        let report = m.farebox.books_balance().await;
        println!(
            "\n{} MB of answers are kept, and the audit is clean: {}\n",
            kept_mb[0], report["payments"]
        );
    }
}
