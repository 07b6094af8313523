//! The one task that spends a relayer's nonces. Whatever queues while a transaction is being mined
//! shares the next one.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use farebox_kit::StartError;
use farebox_wire::evm::Signer;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{flight::Flight, job::Job};
use crate::{
    network::{ADOPT_EVERY, NetworkSetup},
    verdict::{Refusal, Verdict},
};

pub const MAX_BATCH: usize = 64;
const MAX_QUEUED: usize = 4096;
const MAX_UNMINED: usize = 8;
/// Under load, a batch waits this long for company.
const LINGER: Duration = Duration::from_millis(20);
/// A launch this recent means that there is load.
const LOADED: Duration = Duration::from_millis(500);
pub const FIRST_POLL: Duration = Duration::from_millis(4);
const BUSY_POLL: Duration = Duration::from_millis(250);
/// While only decided transactions are left, which a reorganisation could still undo.
const IDLE_POLL: Duration = Duration::from_secs(2);

pub struct Ticket {
    pub job: Job,
    pub reply: oneshot::Sender<Verdict>,
}

pub struct Relayer {
    pub site: Arc<NetworkSetup>,
    pub signer: Signer,
    pub queue: VecDeque<Job>,
    /// In the order of their nonces.
    pub flights: Vec<Flight>,
    /// Whether the chain has Multicall3, once that is known.
    pub can_batch: Option<bool>,
    pub poll: Duration,
    /// By the digest of the credential.
    waiting: HashMap<[u8; 32], Vec<oneshot::Sender<Verdict>>>,
    queued_at: Instant,
    launched_at: Option<Instant>,
    watched_at: Instant,
    adopt_at: Instant,
}

impl Relayer {
    pub async fn start(
        site: Arc<NetworkSetup>,
        signer: Signer,
    ) -> Result<mpsc::Sender<Ticket>, StartError> {
        let mut flights: Vec<Flight> = site.adopt().await?;
        flights.sort_by_key(|flight| flight.call.nonce);
        let (context, (tickets, inbox), now) =
            (site.context.clone(), mpsc::channel(MAX_QUEUED), Instant::now());
        let (queue, waiting, can_batch, launched_at) = Default::default();
        let relayer = Self {
            site,
            signer,
            queue,
            flights,
            can_batch,
            poll: FIRST_POLL,
            waiting,
            queued_at: now,
            launched_at,
            watched_at: now,
            adopt_at: now + ADOPT_EVERY,
        };
        // Stopping at any await is safe, since nothing is sent before it is stored.
        context.tasks.spawn(context.stopping.run_until_cancelled_owned(relayer.run(inbox)));
        Ok(tickets)
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Ticket>) {
        let due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
        loop {
            let wake = self
                .launch_at()
                .into_iter()
                .chain(self.watch_at())
                .fold(self.adopt_at, Instant::min);
            tokio::select! {
                ticket = inbox.recv() => match ticket {
                    Some(ticket) => self.accept(ticket),
                    None => return,
                },
                () = sleep_until(wake) => {}
            }
            if due(Some(self.adopt_at)) {
                if let Err(refusal) = self.adopt().await {
                    tracing::warn!(network = self.site.id(), cause = %refusal, "cannot renew the relayer's transactions");
                }
                self.adopt_at = Instant::now() + ADOPT_EVERY;
            }
            if due(self.watch_at()) {
                if let Err(Refusal::Unavailable(cause)) = self.watch().await {
                    tracing::warn!(
                        network = self.site.id(),
                        cause,
                        "cannot follow the relayer's transactions"
                    );
                }
                (self.watched_at, self.poll) = (Instant::now(), BUSY_POLL.min(self.poll * 2));
            }
            while let Ok(ticket) = inbox.try_recv() {
                self.accept(ticket);
            }
            if due(self.launch_at()) {
                self.launch().await;
                self.launched_at = Some(Instant::now());
            }
        }
    }

    /// Makes `flights` what the store says is ours. Whoever waits on one that has gone asks again.
    async fn adopt(&mut self) -> Result<(), Refusal> {
        let mut owned: Vec<Flight> = self.site.adopt().await?;
        for known in std::mem::take(&mut self.flights) {
            match owned.iter_mut().find(|flight| flight.name() == known.name()) {
                // The stored one is newer only after a write that failed to say that it had happened.
                Some(flight) if flight.raw == known.raw => *flight = known,
                Some(_) => {}
                None => known
                    .jobs
                    .iter()
                    .for_each(|job| self.answer(job.transfer.digest(), &Err(Refusal::pending()))),
            }
        }
        owned.sort_by_key(|flight| flight.call.nonce);
        self.flights = owned;
        Ok(())
    }

    fn accept(&mut self, Ticket { job, reply }: Ticket) {
        if self.queue.len() >= MAX_QUEUED {
            let _ = reply.send(Err(Refusal::Unavailable("the relayer's queue is full".into())));
            return;
        }
        let digest = job.transfer.digest();
        let waiting = self.waiting.entry(digest).or_insert_with(|| {
            let undecided = self.flights.iter().filter(|flight| flight.decided_at.is_none());
            let mut sent = undecided.flat_map(|flight| &flight.jobs);
            if !sent.any(|sent| sent.transfer.digest() == digest) {
                if self.queue.is_empty() {
                    self.queued_at = Instant::now();
                }
                self.queue.push_back(job);
            }
            Vec::new()
        });
        waiting.retain(|earlier| !earlier.is_closed());
        waiting.push(reply);
    }

    /// Queues a job again. Whoever asks about it meanwhile waits for this copy.
    pub fn requeue(&mut self, job: Job) {
        self.waiting.entry(job.transfer.digest()).or_default();
        self.queue.push_back(job);
    }

    pub fn answer(&mut self, digest: [u8; 32], verdict: &Verdict) {
        for reply in self.waiting.remove(&digest).into_iter().flatten() {
            let _ = reply.send(verdict.clone());
        }
    }

    fn launch_at(&self) -> Option<Instant> {
        let unmined = self
            .flights
            .iter()
            .filter(|flight| !flight.trying.mined && flight.relayer == self.signer.address());
        let loaded_until = self.launched_at.map_or(self.queued_at, |at| at + LOADED);
        match unmined.count() {
            _ if self.queue.is_empty() => None,
            MAX_UNMINED.. => None,
            _ if self.queue.len() >= MAX_BATCH || self.can_batch == Some(false) => {
                Some(self.queued_at)
            }
            0 => Some(loaded_until.min(self.queued_at + LINGER)),
            _ => Some(loaded_until),
        }
    }

    fn watch_at(&self) -> Option<Instant> {
        let busy =
            self.flights.iter().any(|flight| flight.decided_at.is_none() || !flight.trying.mined);
        (!self.flights.is_empty())
            .then(|| self.watched_at + if busy { self.poll } else { IDLE_POLL })
    }
}
