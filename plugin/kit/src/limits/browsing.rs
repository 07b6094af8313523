//! A lane for costly work that payments outrank, such as reading the catalogue. It has threads of its
//! own, which the system runs only when those that take payments leave it time.

use std::{
    cell::Cell,
    hash::{BuildHasher, RandomState},
    io,
    sync::{Arc, LazyLock},
};

use farebox_plane::trace;
use tokio::{
    runtime::{Builder, Runtime},
    sync::{Mutex, Semaphore},
};

use super::{Caller, Quota, Share};
use crate::{ApiError, config::LimitsConfig};

/// How many requests are worked on at once. An address has one at most, so another can always start.
const TURNS: usize = 2;
/// Addresses share these queues by a keyed hash.
const QUEUES: usize = 256;

thread_local! {
    static IS_IN_LANE: Cell<bool> = const { Cell::new(false) };
}

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(1).thread_name("browsing").on_thread_start(enter).enable_all().build()
});

fn enter() {
    IS_IN_LANE.set(true);
    // On other systems this would lower the priority of the whole process.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

pub(super) struct Lane {
    all: Arc<Quota>,
    per_address: Arc<Quota>,
    queues: Vec<Arc<Mutex<()>>>,
    hasher: RandomState,
    turns: Arc<Semaphore>,
}

impl Lane {
    pub fn new(limits: &LimitsConfig) -> Self {
        Self {
            all: Quota::new("limits.max_browsing", limits.max_browsing.get()),
            per_address: Quota::new(
                "limits.max_browsing_per_address",
                limits.max_browsing_per_address.get(),
            ),
            queues: std::iter::repeat_with(Arc::default).take(QUEUES).collect(),
            hasher: RandomState::new(),
            turns: Semaphore::new(TURNS).into(),
        }
    }
}

impl Caller {
    /// Runs `work` in the lane, taking turns with other addresses. Tasks that it spawns stay there.
    pub async fn browse<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, ApiError> {
        if IS_IN_LANE.get() {
            return Ok(work.await);
        }
        let (lane, address) = (&self.limits.lane, self.address.as_deref());
        let place = Share::default().of(&lane.per_address, address).of_all(&lane.all).take(1)?;
        let first_in_queue = match address.map(|it| lane.hasher.hash_one(it) as usize % QUEUES) {
            Some(queue) => Some(lane.queues[queue].clone().lock_owned().await),
            None => None,
        };
        let turn = lane.turns.clone().acquire_owned().await;
        // The turn goes with the work, which a caller who hangs up does not stop.
        let work =
            trace::step("browse", async move { (work.await, place, first_in_queue, turn).0 });
        let runtime = RUNTIME.as_ref().map_err(|error| ApiError::unavailable(error.to_string()))?;
        runtime.spawn(work).await.map_err(|error| ApiError::unavailable(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderMap;
    use futures_util::{FutureExt, future::join_all};

    use crate::{Config, identity, limits::Limits};

    #[tokio::test]
    async fn an_address_with_a_full_queue_is_refused_and_holds_up_no_other() {
        let config = Config::parse("limits.max_browsing_per_address = 4").unwrap();
        let limits = std::sync::Arc::new(Limits::new(&config));
        let from = |address: &str| {
            limits.caller(&HeaderMap::from_iter([(identity::CLIENT, address.parse().unwrap())]))
        };
        let (flooder, gate) = (from("a"), tokio_util::sync::CancellationToken::new());
        let mut flood = join_all([(); 4].map(|()| flooder.browse(gate.clone().cancelled_owned())));
        assert!((&mut flood).now_or_never().is_none());
        let refusal = flooder.browse(async {}).await.unwrap_err();
        assert!(refusal.to_string().contains("limits.max_browsing_per_address of 4"));

        let queue = |name: &str| {
            std::hash::BuildHasher::hash_one(&limits.lane.hasher, name) as usize % super::QUEUES
        };
        let other = from(["b", "c", "d", "e"].iter().find(|it| queue(it) != queue("a")).unwrap());
        let inner = other.clone();
        let thread = async { std::thread::current().name().map(String::from) };
        let nested = other.browse(async move { inner.browse(thread).await.unwrap() });
        assert_eq!(nested.await.unwrap().as_deref(), Some("browsing"));
        gate.cancel();
        assert!(flood.await.iter().all(Result::is_ok));
    }
}
