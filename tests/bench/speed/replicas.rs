//! One replica and three, with PostgreSQL 10 ms away, and then with one of them frozen.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{
    compare::ROUNDS,
    figures::Sample,
    harness::*,
    load,
    subject::{CONFIG, PAYERS, Subject},
};

const ONE_WAY: Duration = Duration::from_millis(5);
const BUYERS: usize = 16;
const SECONDS: u64 = 5;
const MOST_A_SECOND: usize = 800;
const FREEZES: usize = 10;

/// Passes bytes on, each [`ONE_WAY`] after it came. It uses threads, since tokio's timer would add a
/// millisecond each way.
fn delay(mut from: TcpStream, mut to: TcpStream) {
    let (queue, due) = mpsc::sync_channel::<(Instant, Vec<u8>)>(4096);
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = queue.send((Instant::now() + ONE_WAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (at, bytes) in due {
            thread::sleep(at.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

/// Returns a port that leads to `port`, slowly.
fn far_from(port: u32) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
            delay(client.try_clone().unwrap(), server.try_clone().unwrap());
            delay(server, client);
        }
    });
    near
}

/// Loads each replica at once. Any payer can come to any of them, and all pay the same ten payees.
async fn sell(subject: &mut Subject, replicas: &[String]) -> Vec<load::Run> {
    let each = MOST_A_SECOND * SECONDS as usize;
    let requests = subject.paid_requests(each * replicas.len()).await;
    let runs = join_all(replicas.iter().zip(requests.chunks(each)).map(|(address, requests)| {
        let duration = Duration::from_secs(SECONDS);
        load::run(load::Plan {
            address,
            requests,
            connections: BUYERS,
            duration,
            once: true,
            rest: Duration::ZERO,
        })
    }))
    .await;
    subject.sold += runs.iter().map(|run| run.count(200)).sum::<u64>();
    runs
}

pub async fn run() {
    let cluster = Cluster::start().await;
    let (near, far) = (format!(":{}/", cluster.port), format!(":{}/", far_from(cluster.port)));
    let setting = cluster.database().setting();
    let mut subject = Subject::enrol(
        "Replicas",
        Farebox::start(&(setting + CONFIG), Mode::AsConfigured).await,
        "builtin:hello",
    )
    .await;
    let first = subject.farebox.as_mut().unwrap();
    let origin = format!("public_url = {:?}\nbeta", first.admin.base);
    first.reconfigure(|config| config.replace(&near, &far).replace("beta", &origin));
    first.kill().await;
    first.restart().await;
    let others = [first.replica().await, first.replica().await];
    let all =
        [&*first, &others[0], &others[1]].map(|it| it.admin.base["http://".len()..].to_owned());
    // So that the audit at the end takes the short way.
    first.reconfigure(|config| config.replace(&far, &near));

    // Until each replica has met nearly all of the payers.
    for _ in 0..PAYERS / 300 {
        sell(&mut subject, &all).await;
    }
    println!("| Replicas | Paid a second | p50 ms | p99 ms |\n|---|---|---|---|");
    for count in [1, 3] {
        let mut figures = [(); 3].map(|()| Sample::default());
        for _ in 0..ROUNDS {
            let runs = sell(&mut subject, &all[..count]).await;
            assert!(runs.iter().all(|run| run.statuses.keys().eq([&200])));
            figures[0].0.push(runs.iter().map(|run| run.rate(200)).sum());
            figures[1].0.push(runs[0].latencies_ms.median());
            figures[2].0.push(runs[0].latencies_ms.quantile(0.99));
        }
        println!("| {count} | {:.0} | {:.0} | {:.0} |", figures[0], figures[1], figures[2]);
    }

    let (frozen, mut slowest) = (others[1].process.pid(), Sample::default());
    for _ in 0..FREEZES {
        let freeze = async {
            sleep(Duration::from_millis(rand::random_range(2000..2500))).await;
            signal(frozen, Signal::STOP);
            sleep(Duration::from_millis(2000)).await;
            signal(frozen, Signal::CONT);
        };
        let (runs, ()) = tokio::join!(sell(&mut subject, &all), freeze);
        slowest
            .0
            .push(runs[..2].iter().map(|run| run.latencies_ms.quantile(1.0)).fold(0.0, f64::max));
    }
    println!("\nWith one frozen for 2 s, the slowest payment on the others took {slowest:.0} ms.");
    subject.reckon().await;
}
