//! The servers that are measured, each selling one resource for each payee.

use std::{fs, time::Duration};

use farebox_wire::evm::Signer;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::process::Command;

use crate::{harness::*, load};

pub const PAYERS: usize = 1000;
pub const PAYEES: usize = 10;
pub const CONFIG: &str = "beta = ['x402']\n[gateway]\nallow_upstreams = ['127.0.0.1']";
/// The kernel's USER_HZ.
const TICKS_A_SECOND: f64 = 100.0;

pub struct Subject {
    pub name: &'static str,
    pub urls: Vec<String>,
    pub payers: Vec<Signer>,
    pub pids: Vec<u32>,
    pub farebox: Option<Farebox>,
    pub sellers: Vec<Org>,
    /// How many paid answers it has given.
    pub sold: u64,
    _peer: Option<Process>,
}

pub fn peer_binary() -> Command {
    Command::new(in_repo("tests/bench/x402-axum/target/release/examples/peer"))
}

impl Subject {
    /// Farebox as it ships, with funded payers who have linked their addresses.
    pub async fn farebox(name: &'static str, mode: Mode, upstream: &str) -> Self {
        // The crowd of `overload` comes from one address.
        let config = format!("{CONFIG}\n[limits]\nmax_connections_per_address = 6_000");
        Self::enrol(name, Farebox::start(&config, mode).await, upstream).await
    }

    /// The same on a PostgreSQL with its default settings, whose CPU and memory are not counted.
    pub async fn on_postgres(cluster: &Cluster) -> Self {
        let farebox =
            Farebox::start(&(cluster.database().setting() + CONFIG), Mode::AsConfigured).await;
        Self::enrol("Farebox, on PostgreSQL", farebox, "builtin:hello").await
    }

    pub async fn enrol(name: &'static str, farebox: Farebox, upstream: &str) -> Self {
        let enrol = async |funds| {
            let org = Org::create(&farebox.admin, funds).await;
            (org.link().await, org)
        };
        let payers = stream::repeat("1000")
            .take(PAYERS)
            .map(enrol)
            .buffered(32)
            .map(|(_, org)| org.signer)
            .collect()
            .await;
        let (mut urls, mut sellers) = (Vec::new(), Vec::new());
        for (wallet, org) in join_all(["0"; PAYEES].map(enrol)).await {
            let listing =
                json!({"name": "hello", "price": PRICE, "wallet": wallet, "upstream": upstream});
            urls.push(text(&org.api.post("/v1/marketplace/listings", listing).await.ok()["url"]));
            sellers.push(org);
        }
        let mut subject = Self {
            name,
            urls,
            payers,
            pids: Vec::new(),
            farebox: Some(farebox),
            sellers,
            sold: 0,
            _peer: None,
        };
        subject.find_pids().await;
        subject
    }

    pub async fn find_pids(&mut self) {
        let farebox = self.farebox.as_ref().unwrap();
        let pids: std::collections::BTreeSet<_> =
            farebox.pids().await.into_values().chain([farebox.process.pid()]).collect();
        self.pids = pids.into_iter().collect();
    }

    /// `command` takes the facilitator's URL and the payees, and sells `/0`, `/1` and so on.
    pub async fn peer(name: &'static str, command: &mut Command, facilitator: &str) -> Self {
        let payees = [(); PAYEES].map(|()| new_signer().address().to_string());
        let process = Process::start(command.arg(facilitator).args(payees)).await.unwrap();
        let urls = (0..PAYEES).map(|index| format!("{}/{index}", process.url)).collect();
        let payers = (0..PAYERS).map(|_| new_signer()).collect();
        Self {
            name,
            urls,
            payers,
            pids: vec![process.pid()],
            farebox: None,
            sellers: Vec::new(),
            sold: 0,
            _peer: Some(process),
        }
    }

    pub fn address(&self) -> &str {
        self.urls[0].split('/').nth(2).unwrap()
    }

    /// Requests that each carry a payment of their own, from a random payer to a random payee.
    pub async fn paid_requests(&self, count: usize) -> Vec<Vec<u8>> {
        let ask = async |url: &String| Api::new("").at(Method::GET, url).answer().await.challenge();
        let challenges = join_all(self.urls.iter().map(ask)).await;
        let (urls, payers) = (&self.urls, &self.payers);
        let sign = |_| {
            let (payee, payer) = (rand::random_range(0..PAYEES), rand::random_range(0..PAYERS));
            let payment = Payment::new(&challenges[payee], &payers[payer]);
            load::request(&urls[payee], &format!("PAYMENT-SIGNATURE: {}\r\n", payment.header()))
        };
        std::thread::scope(|threads| {
            let halves =
                [(); 2].map(|()| threads.spawn(|| (0..count / 2).map(sign).collect::<Vec<_>>()));
            halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
        })
    }

    pub fn cpu_seconds(&self) -> f64 {
        let ticks = |pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
            stat.rsplit(") ")
                .next()
                .unwrap()
                .split(' ')
                .skip(11)
                .take(2)
                .map(|ticks| ticks.parse::<f64>().unwrap())
                .sum::<f64>()
        };
        self.pids.iter().map(ticks).sum::<f64>() / TICKS_A_SECOND
    }

    pub fn rss_mb(&self) -> f64 {
        self.pids.iter().map(|pid| memory_mb(*pid, "VmRSS")).sum()
    }

    /// Checks that the sellers were paid once for each paid answer, and audits the books.
    pub async fn reckon(&self) {
        let Some(farebox) = &self.farebox else { return };
        eventually(async || {
            let mut micros = 0;
            for seller in &self.sellers {
                micros += text(&seller.api.get("/v1/ledger/balance").await.ok()["available"])
                    .parse::<farebox_wire::Usd>()
                    .unwrap()
                    .micros();
            }
            (micros == self.sold * CENT)
                .then_some(())
                .ok_or(format!("{micros} earned for {} sales", self.sold))
        })
        .await;
        assert_eq!(farebox.books_balance().await["payments"], json!({"delivered": self.sold}));
    }

    /// Pays for `seconds`, with enough payments for `most_a_second`. Every answer must be 200.
    pub async fn sell(
        &mut self,
        connections: usize,
        seconds: u64,
        most_a_second: usize,
    ) -> (load::Run, f64) {
        let requests = self.paid_requests(most_a_second * seconds as usize).await;
        let (duration, before) = (Duration::from_secs(seconds), self.cpu_seconds());
        let run = load::run(load::Plan {
            address: self.address(),
            requests: &requests,
            connections,
            duration,
            once: true,
            rest: Duration::ZERO,
        })
        .await;
        assert_eq!(
            run.statuses.keys().collect::<Vec<_>>(),
            [&200],
            "{}: {:?}",
            self.name,
            run.statuses
        );
        self.sold += run.count(200);
        // What is left to record after the last answer counts too.
        tokio::time::sleep(Duration::from_millis(300)).await;
        let micros_each = (self.cpu_seconds() - before) * 1e6 / run.count(200) as f64;
        (run, micros_each)
    }
}
