//! The floods. They run on a thread of low priority, since real ones use another machine's cores.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::pending,
    thread::{self, JoinHandle},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_util::sync::CancellationToken;

use super::market::Targets;
use crate::harness::*;

const UPLOAD_BYTES: usize = 8 << 20;
const KEYS: usize = 1_100;

#[derive(Clone, Copy)]
pub enum Flood {
    Uploads { is_forged: bool },
    Idle,
    Unread,
    HungPublisher,
    HungFacilitator,
    CostlySchema,
    ToolPages,
    Searches(usize),
    KeptAnswers,
}

/// How many answers had each status. A connection that was closed counts as 0.
type Answers = BTreeMap<u16, u64>;

impl Flood {
    pub const ALL: [Self; 11] = [
        Self::Uploads { is_forged: false },
        Self::Uploads { is_forged: true },
        Self::Idle,
        Self::Unread,
        Self::HungPublisher,
        Self::HungFacilitator,
        Self::CostlySchema,
        Self::ToolPages,
        Self::Searches(16),
        Self::Searches(100),
        Self::KeptAnswers,
    ];

    pub fn is_search(self) -> bool {
        matches!(self, Self::Searches(_))
    }

    fn callers(self) -> usize {
        match self {
            Self::Uploads { .. } => 400,
            Self::Idle => 10_000,
            Self::Unread => 200,
            Self::HungPublisher => 1_800,
            Self::HungFacilitator => 1_200,
            Self::CostlySchema => 6,
            Self::ToolPages => 32,
            Self::Searches(callers) => callers,
            Self::KeptAnswers => 1,
        }
    }

    pub fn name(self) -> String {
        let what = match self {
            Self::Uploads { is_forged: false } => "unfinished uploads",
            Self::Uploads { is_forged: true } => "unfinished uploads with forged payments",
            Self::Idle => "idle connections",
            Self::Unread => "buyers who never read",
            Self::HungPublisher => "buyers of a publisher who hangs",
            Self::HungFacilitator => "buyers on a network that hangs",
            Self::CostlySchema => "callers of the costliest schema",
            Self::ToolPages => "callers paging through tools",
            Self::Searches(_) => "searchers",
            Self::KeptAnswers => return format!("{KEYS} idempotency keys"),
        };
        format!("{} {what}", self.callers())
    }
}

/// One flood, from one address.
struct Crowd<'a> {
    from: Stranger,
    targets: &'a Targets,
    upload: &'a [u8],
    answers: &'a RefCell<Answers>,
    sent: Cell<usize>,
}

impl Crowd<'_> {
    async fn note_answer(&self, socket: &mut TcpStream) -> bool {
        let status = read_answer(socket).await.map_or(0, |(status, _)| status);
        *self.answers.borrow_mut().entry(status).or_default() += 1;
        status != 0
    }

    /// Sends a new request as soon as the last is answered, until `limit` have been sent.
    async fn repeat(&self, limit: usize, request: impl Fn(usize) -> String) {
        let mut socket = self.from.connect(&self.targets.base).await;
        while self.sent.get() < limit {
            let request = request(self.sent.replace(self.sent.get() + 1));
            let _ = socket.write_all(request.as_bytes()).await;
            if !self.note_answer(&mut socket).await {
                socket = self.from.connect(&self.targets.base).await;
            }
        }
    }

    async fn call(&self, flood: Flood) {
        let Targets { base, honest, on_hung_network, hung, large, mebibyte } = self.targets;
        let _held = match flood {
            Flood::Uploads { is_forged } => {
                let payment = if is_forged { "payment-signature: e30\r\n" } else { "" };
                let headers = format!("{payment}content-length: {UPLOAD_BYTES}\r\n");
                let mut socket = self.from.send(base, &head("POST", &honest.url, &headers)).await;
                let _ = socket.write_all(&self.upload[1..]).await;
                self.note_answer(&mut socket).await;
                socket
            }
            Flood::Idle => {
                let mut socket = self.from.connect(base).await;
                self.note_answer(&mut socket).await;
                return;
            }
            Flood::Unread => self.from.send(base, &large.request("")).await,
            Flood::HungPublisher => return self.repeat(usize::MAX, |_| hung.request("")).await,
            Flood::HungFacilitator => {
                return self.repeat(usize::MAX, |_| on_hung_network.request("")).await;
            }
            Flood::CostlySchema => {
                let call = json!({"name": "costly", "arguments": {"f1": "Zoë-1"}});
                return self
                    .repeat(usize::MAX, |_| mcp_request(base, "tools/call", call.clone()))
                    .await;
            }
            Flood::ToolPages => {
                let page = |at: usize| json!({"cursor": (at % 2 * 50).to_string()});
                return self
                    .repeat(usize::MAX, |at| mcp_request(base, "tools/list", page(at)))
                    .await;
            }
            Flood::Searches(_) => {
                // A word that one listing has, one that all have, and one too short for an index.
                let word = |at: usize| {
                    [(10_000 + at).to_string(), "forecast".into(), "zq".into()][at % 3].clone()
                };
                let search =
                    |at| head("GET", &format!("{base}/discovery/resources?query={}", word(at)), "");
                return self.repeat(usize::MAX, search).await;
            }
            Flood::KeptAnswers => {
                let keyed = |_| {
                    mebibyte
                        .request(&format!("idempotency-key: {:032x}\r\n", rand::random::<u128>()))
                };
                return self.repeat(KEYS, keyed).await;
            }
        };
        pending().await
    }
}

/// Runs the floods until `stop`.
pub fn start(floods: Vec<Flood>, targets: Targets, stop: CancellationToken) -> JoinHandle<Answers> {
    thread::spawn(move || {
        rustix::process::nice(10).unwrap();
        let (answers, upload) = (RefCell::default(), vec![b'x'; UPLOAD_BYTES]);
        let run = async |(address, flood): (u8, Flood)| {
            let (from, sent) = (Stranger(address), Cell::new(0));
            let crowd = Crowd { from, targets: &targets, upload: &upload, answers: &answers, sent };
            (0..flood.callers())
                .map(|_| crowd.call(flood))
                .collect::<FuturesUnordered<_>>()
                .count()
                .await
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(stop.run_until_cancelled(join_all((1..).zip(floods).map(run))));
        answers.into_inner()
    })
}
