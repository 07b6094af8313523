//! The open connections. When they are too many or hold too much, those that wait on their callers
//! give way, starting with the address that has the most.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::connection::{Awaited, Connection, GRACE, Wait};
use crate::{config::LimitsConfig, limits::Limit};

/// Finding who gives way takes a look at every connection, so this part of a limit is freed at once.
const FREED_PART: usize = 64;

/// None for our own proxies. They have no limit of their own, and give way last.
pub type Address = Option<IpAddr>;

pub struct Crowd {
    all: Limit,
    per_address: Limit,
    waiting_bytes: Limit,
    stall_ms: Limit,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    by_address: HashMap<Address, HashMap<u64, Arc<Connection>>>,
    count: usize,
    last_id: u64,
}

/// Where a connection is in the crowd.
#[derive(Clone, Copy)]
pub struct Seat(Address, u64);

/// Gives its seat up when it is dropped.
pub struct Seated(pub Arc<Crowd>, pub Seat);

impl Drop for Seated {
    fn drop(&mut self) {
        self.0.leave(self.1);
    }
}

impl Open {
    fn count_of(&self, address: Address) -> usize {
        address.and(self.by_address.get(&address)).map_or(0, HashMap::len)
    }

    fn waits_of(&self, address: Address) -> impl Iterator<Item = (Seat, Wait)> {
        let theirs = self.by_address.get(&address).into_iter().flatten();
        theirs.filter_map(move |(id, connection)| Some((Seat(address, *id), connection.wait()?)))
    }

    fn remove(&mut self, Seat(address, id): Seat) {
        let Some(theirs) = self.by_address.get_mut(&address) else { return };
        self.count -= usize::from(theirs.remove(&id).is_some());
        if theirs.is_empty() {
            self.by_address.remove(&address);
        }
    }

    /// False if its wait has ended meanwhile.
    fn close(&mut self, seat: Seat, wait: Wait, limit: Limit) -> bool {
        let connection = self.by_address.get(&seat.0).and_then(|theirs| theirs.get(&seat.1));
        let closed = connection.is_some_and(|connection| connection.close_in(wait));
        if closed {
            self.remove(seat);
            limit.report();
        }
        closed
    }

    /// Closes some of an address's connections that have gone longest without a request.
    fn thin(&mut self, address: Address, limit: Limit) -> bool {
        let mut idle: Vec<_> =
            self.waits_of(address).filter(|(_, wait)| wait.awaited == Awaited::Request).collect();
        idle.sort_unstable_by_key(|(_, wait)| wait.since);
        idle.truncate(idle.len().div_ceil(FREED_PART));
        idle.into_iter().filter(|(seat, wait)| self.close(*seat, *wait, limit)).count() > 0
    }
}

impl Crowd {
    pub fn new(limits: &LimitsConfig) -> Self {
        let limit = |name, max| Limit { name, max };
        Self {
            all: limit("limits.max_connections", limits.max_connections.get()),
            per_address: limit(
                "limits.max_connections_per_address",
                limits.max_connections_per_address.get(),
            ),
            waiting_bytes: limit("limits.max_waiting_bytes", limits.max_waiting_bytes.get()),
            stall_ms: limit("limits.stall_timeout_ms", limits.stall_timeout_ms.0 as usize),
            open: Mutex::default(),
        }
    }

    /// Seats a new connection. The error is the limit that only busy connections have filled.
    pub fn admit(&self, address: Address, connection: Arc<Connection>) -> Result<Seat, Limit> {
        let open = &mut *self.open.lock();
        if open.count_of(address) >= self.per_address.max && !open.thin(address, self.per_address) {
            return Err(self.per_address);
        }
        if open.count >= self.all.max {
            let sized = |(address, theirs): (&Address, &HashMap<_, _>)| {
                (Reverse(address.map_or(0, |_| theirs.len())), *address)
            };
            let mut addresses: Vec<_> = open.by_address.iter().map(sized).collect();
            addresses.sort_unstable_by_key(|(size, _)| *size);
            if !addresses.into_iter().any(|(_, address)| open.thin(address, self.all)) {
                return Err(self.all);
            }
        }
        (open.count, open.last_id) = (open.count + 1, open.last_id + 1);
        open.by_address.entry(address).or_default().insert(open.last_id, connection);
        Ok(Seat(address, open.last_id))
    }

    fn leave(&self, seat: Seat) {
        self.open.lock().remove(seat);
    }

    /// Closes the connections that have been idle or stalled for too long, or whose waits hold too
    /// much memory.
    pub fn sweep(&self, idle_timeout: Duration) {
        let open = &mut *self.open.lock();
        metrics::gauge!("farebox_connections").set(open.count as f64);
        let all = open.by_address.values().flat_map(HashMap::values);
        all.for_each(|connection| connection.close_if_idle_for(idle_timeout));
        let waits = open.by_address.keys().flat_map(|address| open.waits_of(*address));
        let mut waits: Vec<_> = waits.filter(|(_, wait)| wait.bytes > 0).collect();
        let mut by_caller = HashMap::<Address, usize>::new();
        waits.iter().for_each(|(_, wait)| *by_caller.entry(wait.caller).or_default() += wait.bytes);
        let mut bytes: usize = by_caller.values().sum();
        waits.sort_by_cached_key(|(_, wait)| {
            (wait.awaited, Reverse(by_caller[&wait.caller]), wait.since)
        });
        let stall_timeout = Duration::from_millis(self.stall_ms.max as u64);
        for (seat, wait) in waits {
            let is_answer = wait.awaited != Awaited::Request;
            if is_answer && wait.has_lasted(stall_timeout) {
                open.close(seat, wait, self.stall_ms);
            } else if bytes <= self.waiting_bytes.max {
                continue;
            } else if !is_answer || wait.has_lasted(GRACE) {
                open.close(seat, wait, self.waiting_bytes);
            }
            // One that is still in its grace will go later, so no other goes in its place.
            bytes -= wait.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_sweep_closes_only_a_connection_that_has_been_idle_for_too_long() {
        let crowd = Crowd::new(&crate::Config::default().limits);
        let [idle, busy] = [Connection::new(None), Connection::new(None)];
        assert!([&idle, &busy].iter().all(|it| crowd.admit(None, (*it).clone()).is_ok()));
        crowd.sweep(Duration::MAX);
        assert!(idle.wait().is_some() && busy.begin_request());
        crowd.sweep(Duration::ZERO);
        assert!(!idle.begin_request() && busy.begin_request());
    }

    #[test]
    fn no_limit_is_passed_no_busy_connection_is_closed_and_only_busy_ones_keep_another_out() {
        let text = "[limits]\nmax_connections = 12\nmax_connections_per_address = 5";
        let crowd = Crowd::new(&crate::Config::parse(text).unwrap().limits);
        let (mut rng, mut busy, mut refused) = (StdRng::seed_from_u64(16), Vec::new(), 0);
        for _ in 0..5_000 {
            let address = rng.random_bool(0.8).then(|| [10, 0, 0, rng.random_range(0..3)].into());
            let theirs = busy.iter().filter(|(Seat(at, _), _)| address.is_some() && *at == address);
            let (has_room, connection) =
                (theirs.count() < 5 && busy.len() < 12, Connection::new(address));
            let admitted = crowd.admit(address, connection.clone());
            assert_eq!(admitted.is_ok(), has_room);
            match admitted {
                Ok(seat) if rng.random_bool(0.3) => {
                    assert!(connection.begin_request());
                    busy.push((seat, connection));
                }
                Ok(_) => {}
                Err(_) => {
                    refused += 1;
                    for _ in 0..3 {
                        crowd.leave(busy.swap_remove(rng.random_range(0..busy.len())).0);
                    }
                }
            }
            let open = crowd.open.lock();
            assert!(open.count <= 12 && open.count_of(address) <= 5);
            assert_eq!(open.count, open.by_address.values().map(HashMap::len).sum::<usize>());
            assert!(busy.iter().all(|(_, connection)| connection.begin_request()));
        }
        assert!(refused > 100, "{refused}");
    }
}
