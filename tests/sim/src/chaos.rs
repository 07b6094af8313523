//! The one source of chance: delays, lost messages, crashes and clock jumps.

use std::{
    collections::BTreeMap,
    future::pending,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use farebox_kit::Clock;
use farebox_plane::Unavailable;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

const EPOCH_MS: i64 = 1_800_000_000_000;

pub struct Chaos {
    rng: Mutex<StdRng>,
    /// The chances of a crash at an await, and of a fault in a call. Each seed has its own.
    crash: f64,
    fault: f64,
    calm: AtomicBool,
    started: Instant,
    skew_ms: AtomicI64,
    pub counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl Chaos {
    pub fn new(seed: u64) -> Arc<Self> {
        let mut rng = StdRng::seed_from_u64(seed);
        let crash = [0.0, 0.001, 0.004, 0.015][rng.random_range(0..4)];
        let fault = [0.0, 0.01, 0.04, 0.12][rng.random_range(0..4)];
        let (calm, skew_ms, counts) = Default::default();
        Arc::new(Self {
            rng: Mutex::new(rng),
            crash,
            fault,
            calm,
            started: Instant::now(),
            skew_ms,
            counts,
        })
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        self.rng.lock().random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.rng.lock().random_bool(probability)
    }

    pub fn bytes(&self) -> [u8; 32] {
        self.rng.lock().random()
    }

    pub async fn pause(&self, range_ms: Range<u64>) {
        sleep(Duration::from_millis(self.pick(range_ms))).await;
    }

    pub fn count(&self, name: &'static str) {
        *self.counts.lock().entry(name).or_default() += 1;
    }

    /// Whether something goes wrong now. Nothing does once it is calm.
    pub fn strikes(&self, name: &'static str, probability: f64) -> bool {
        let strikes = !self.calm.load(Relaxed) && self.chance(probability);
        if strikes {
            self.count(name);
        }
        strikes
    }

    pub fn fault(&self, name: &'static str) -> bool {
        self.strikes(name, self.fault)
    }

    /// Ends the faults, so that the system can come to rest.
    pub fn calm_down(&self) {
        self.calm.store(true, Relaxed);
    }

    pub fn jump_clock(&self) {
        self.count("clock jumps");
        self.skew_ms.fetch_add(self.pick(0..500_000) as i64 - 100_000, Relaxed);
    }

    pub fn wall_ms(&self) -> i64 {
        EPOCH_MS + self.started.elapsed().as_millis() as i64 + self.skew_ms.load(Relaxed)
    }

    /// The clock of a process that starts now.
    pub fn clock(self: &Arc<Self>) -> Clock {
        let chaos = self.clone();
        Clock::reading(move || chaos.wall_ms())
    }
}

/// One run of one process. Once it is dead, none of its tasks gets past another await.
#[derive(Clone)]
pub struct Life {
    pub chaos: Arc<Chaos>,
    pub death: CancellationToken,
}

impl Life {
    /// An await: time passes, other tasks run, and the process may crash.
    pub async fn point(&self) {
        self.chaos.pause(0..4).await;
        if !self.death.is_cancelled() && self.chaos.strikes("crashes", self.chaos.crash) {
            self.death.cancel();
        }
        if self.death.is_cancelled() {
            pending::<()>().await;
        }
    }

    /// A call to another process. The request or the reply can be lost or late, and a late request
    /// still takes effect after the caller has given up.
    pub async fn call<T: Send + 'static>(
        &self,
        deadline: Duration,
        work: impl Future<Output = Result<T, Unavailable>> + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.point().await;
        let chaos = self.chaos.clone();
        let exchange = tokio::spawn(async move {
            if chaos.fault("lost requests") {
                return Err(Unavailable::new("peer", "refused"));
            }
            if chaos.fault("late requests") {
                chaos.pause(0..8_000).await;
            }
            let reply = work.await;
            if chaos.fault("lost replies") {
                return Err(Unavailable::new("peer", "reset"));
            }
            if chaos.fault("late replies") {
                chaos.pause(0..8_000).await;
            }
            reply
        });
        let reply = timeout(deadline, exchange).await.map(Result::unwrap);
        self.point().await;
        reply.unwrap_or_else(|_| Err(Unavailable::new("peer", "timed out")))
    }
}
