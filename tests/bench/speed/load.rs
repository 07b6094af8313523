//! An HTTP/1.1 load generator that does as little as it can: requests are rendered beforehand, and
//! of an answer only the status and the length are read.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::figures::Sample;

pub struct Plan<'a> {
    pub address: &'a str,
    pub requests: &'a [Vec<u8>],
    pub connections: usize,
    pub duration: Duration,
    /// Each request is sent until it gets an answer other than 503, and then never again.
    pub once: bool,
    /// How long a connection rests after a 503.
    pub rest: Duration,
}

#[derive(Default)]
pub struct Run {
    pub seconds: f64,
    pub statuses: BTreeMap<u16, u64>,
    pub latencies_ms: Sample,
}

impl Run {
    pub fn count(&self, status: u16) -> u64 {
        self.statuses.get(&status).copied().unwrap_or(0)
    }

    pub fn rate(&self, status: u16) -> f64 {
        self.count(status) as f64 / self.seconds
    }
}

pub fn request(url: &str, headers: &str) -> Vec<u8> {
    let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n").into()
}

/// Runs until the time is up or, with `once`, the requests are.
pub async fn run(plan: Plan<'_>) -> Run {
    let mut sockets = Vec::new();
    for _ in 0..plan.connections {
        sockets.push(TcpStream::connect(plan.address).await.unwrap());
    }
    let (next, run, started) = (Cell::new(0), RefCell::new(Run::default()), Instant::now());
    let drive = async |mut socket: TcpStream| {
        socket.set_nodelay(true).unwrap();
        let (mut buffer, mut refused) = (Vec::with_capacity(4096), None);
        while started.elapsed() < plan.duration {
            let index = refused.take().unwrap_or_else(|| next.replace(next.get() + 1));
            let Some(request) =
                plan.requests.get(if plan.once { index } else { index % plan.requests.len() })
            else {
                return;
            };
            let sent = Instant::now();
            socket.write_all(request).await.unwrap();
            let status = read_answer(&mut socket, &mut buffer).await;
            {
                let mut run = run.borrow_mut();
                *run.statuses.entry(status).or_default() += 1;
                run.latencies_ms.0.push(sent.elapsed().as_secs_f64() * 1e3);
                run.seconds = started.elapsed().as_secs_f64();
            }
            refused = (status == 503).then_some(index);
            if refused.is_some() && !plan.rest.is_zero() {
                tokio::time::sleep(plan.rest.min(plan.duration.saturating_sub(started.elapsed())))
                    .await;
            }
        }
    };
    sockets.into_iter().map(drive).collect::<FuturesUnordered<_>>().count().await;
    run.into_inner()
}

async fn read_answer(socket: &mut TcpStream, buffer: &mut Vec<u8>) -> u16 {
    buffer.clear();
    loop {
        assert_ne!(socket.read_buf(buffer).await.unwrap(), 0, "the server hung up");
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let mut answer = httparse::Response::new(&mut headers);
        if let httparse::Status::Complete(head) = answer.parse(buffer).unwrap() {
            let length = answer
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case("content-length"));
            let length: usize =
                str::from_utf8(length.expect("no Content-Length").value).unwrap().parse().unwrap();
            if buffer.len() >= head + length {
                return answer.code.unwrap();
            }
        }
    }
}
