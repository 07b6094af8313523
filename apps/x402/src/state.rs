//! The two states of a claim, and every transition between them.

use farebox_kit::{config::RailConfig, stored_enum};

/// How often one payment may run the handler.
pub const MAX_ATTEMPTS: u32 = 3;

stored_enum! {
    /// Where the money is.
    pub enum Payment {
        /// Claimed, and known not to have reached the backend.
        Unsent = "unsent",
        /// It may have reached the backend.
        Dispatched = "dispatched",
        /// The payer has been charged.
        Settled = "settled",
        /// Delivered, and the payee has the money for good.
        Cleared = "cleared",
        /// Never charged.
        Refused = "refused",
        /// Never charged, because an earlier payment covers the same request.
        Covered = "covered",
        /// On its way back to the payer.
        Voiding = "voiding",
        /// Back with the payer.
        Voided = "voided",
        /// Charged and never served, on a backend that cannot give it back.
        Owed = "owed",
    }
}

stored_enum! {
    /// Whether the buyer has been served.
    pub enum Delivery {
        Waiting = "waiting",
        /// One request holds the claim, to move its money or to serve it.
        Leased = "leased",
        Delivered = "delivered",
        Failed = "failed",
        /// The lease ended with no report.
        Lapsed = "lapsed",
    }
}

/// The part of a claim that changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub version: u32,
    pub payment: Payment,
    pub delivery: Delivery,
    /// How many leases to serve have been granted.
    pub attempts: u32,
    /// The run of the host that holds the lease; empty for a caller outside it.
    pub holder: String,
    /// The id of the call that took the last lease.
    pub call: i64,
    /// The idempotency key that came with that call. Only it may fetch the answer again.
    pub served_key: Option<[u8; 32]>,
    pub lease_until_ms: i64,
    pub refund_at_ms: i64,
    pub settled_ms: Option<i64>,
    pub tx_hash: Option<String>,
    /// Why the backend refused.
    pub reason: Option<String>,
}

/// What the two states and the time add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    InFlight,
    Unsent,
    InDoubt,
    /// Paid and unserved, with an attempt left.
    Redeemable,
    /// Paid and unserved, with no attempt left.
    Exhausted,
    Delivered,
    Voiding,
    /// Closed, at no cost to the buyer.
    Void,
    Covered,
    Owed,
}

/// The call that serves a payment.
#[derive(Clone, Debug, Default)]
pub struct Server {
    /// The run of the caller's host, if it will report. If not, the payment counts as delivered
    /// at once.
    pub reporter: Option<String>,
    pub call: i64,
    pub key: Option<[u8; 32]>,
}

/// Something that happens to a claim.
#[derive(Clone, Debug)]
pub enum Event {
    Dispatch {
        call: i64,
    },
    /// The money moved. Reconcile, having nobody to serve, gives no `server`.
    Settle {
        tx_hash: Option<String>,
        server: Option<Server>,
    },
    Refuse(String),
    NotSent,
    Doubt,
    /// An unsent claim is given up.
    Abandon,
    Redeem(Server),
    Deliver {
        attempt: u32,
    },
    Fail {
        attempt: u32,
        voidable: bool,
    },
    /// The lease's deadline has passed, or its holder is dead.
    Lapse,
    /// The holder gets a whole lease again, in which to report.
    Renew,
    /// Nobody came to redeem.
    GiveUp {
        voidable: bool,
    },
    /// The backend has confirmed the void, or the delivery.
    Close,
}

/// The time of a transition, and the timers that run from it.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    pub wall_ms: i64,
    pub steady_ms: i64,
    pub timers: &'a RailConfig,
}

impl Progress {
    /// A claim that has yet to be dispatched.
    pub fn claimed(now: Moment<'_>) -> Self {
        Self {
            version: 0,
            payment: Payment::Unsent,
            delivery: Delivery::Waiting,
            attempts: 0,
            holder: String::new(),
            call: 0,
            served_key: None,
            lease_until_ms: 0,
            refund_at_ms: now.steady_ms + now.timers.refund_window_ms.0 as i64,
            settled_ms: None,
            tx_hash: None,
            reason: None,
        }
    }

    /// A payment that is spent without being charged.
    pub fn covered(now: Moment<'_>) -> Self {
        Self { payment: Payment::Covered, ..Self::claimed(now) }
    }

    /// Whether the claim can still change by itself, so that reconcile must watch it.
    pub fn is_open(&self) -> bool {
        matches!(
            self.payment,
            Payment::Unsent | Payment::Dispatched | Payment::Settled | Payment::Voiding
        )
    }

    pub fn standing(&self, steady_ms: i64) -> Standing {
        match (self.payment, self.delivery) {
            (_, Delivery::Delivered) => Standing::Delivered,
            (_, Delivery::Leased) if steady_ms < self.lease_until_ms => Standing::InFlight,
            (Payment::Unsent, _) => Standing::Unsent,
            (Payment::Dispatched, _) => Standing::InDoubt,
            (Payment::Settled, _) if self.attempts < MAX_ATTEMPTS => Standing::Redeemable,
            (Payment::Settled, _) => Standing::Exhausted,
            (Payment::Cleared, _) => Standing::Delivered,
            (Payment::Voiding, _) => Standing::Voiding,
            (Payment::Refused | Payment::Voided, _) => Standing::Void,
            (Payment::Covered, _) => Standing::Covered,
            (Payment::Owed, _) => Standing::Owed,
        }
    }

    /// The next version, or none if `event` cannot happen now.
    pub fn after(&self, event: Event, now: Moment<'_>) -> Option<Self> {
        use {Delivery as D, Payment as P};
        let standing = self.standing(now.steady_ms);
        let to = |payment, delivery| Self {
            version: self.version + 1,
            payment,
            delivery,
            ..self.clone()
        };
        Some(match (event, self.payment, self.delivery) {
            (Event::Dispatch { call }, P::Unsent, _) => {
                Self { call, ..to(P::Dispatched, D::Waiting).leased(now) }
            }
            (Event::Abandon, P::Unsent, _) => to(P::Refused, D::Waiting),

            (Event::Settle { tx_hash, server }, P::Dispatched, _) => {
                let refund_at_ms = Self::claimed(now).refund_at_ms;
                let settled = Self {
                    tx_hash,
                    settled_ms: Some(now.wall_ms),
                    refund_at_ms,
                    ..to(P::Settled, D::Waiting)
                };
                match server {
                    Some(server) => settled.served_by(server, now),
                    None => settled,
                }
            }
            (Event::Refuse(reason), P::Dispatched, _) => {
                Self { reason: Some(reason), ..to(P::Refused, D::Waiting) }
            }
            (Event::NotSent, P::Dispatched, _) => to(P::Unsent, D::Waiting),
            (Event::Doubt | Event::Lapse, P::Dispatched, D::Leased) => {
                to(P::Dispatched, D::Waiting)
            }

            (Event::Redeem(server), P::Settled, _) if standing == Standing::Redeemable => {
                to(P::Settled, D::Waiting).served_by(server, now)
            }
            // A report from any attempt counts, however late: the buyer has been served.
            (
                Event::Deliver { attempt },
                P::Settled | P::Owed,
                D::Leased | D::Lapsed | D::Failed,
            ) if (1..=self.attempts).contains(&attempt) => to(P::Settled, D::Delivered),
            (Event::Fail { attempt, voidable }, P::Settled, D::Leased | D::Lapsed)
                if attempt == self.attempts =>
            {
                to(if voidable { P::Voiding } else { P::Settled }, D::Failed)
            }
            (Event::Lapse, P::Settled, D::Leased) => to(P::Settled, D::Lapsed),
            (Event::Renew, P::Settled, D::Leased) => to(P::Settled, D::Leased).leased(now),
            (Event::GiveUp { voidable }, P::Settled, D::Waiting | D::Lapsed | D::Failed)
                if standing == Standing::Exhausted || now.steady_ms >= self.refund_at_ms =>
            {
                to(if voidable { P::Voiding } else { P::Owed }, self.delivery)
            }

            (Event::Close, P::Settled, D::Delivered) => to(P::Cleared, D::Delivered),
            (Event::Close, P::Voiding, delivery) => to(P::Voided, delivery),
            _ => return None,
        })
    }

    fn leased(self, now: Moment<'_>) -> Self {
        Self {
            delivery: Delivery::Leased,
            lease_until_ms: now.steady_ms + now.timers.lease_ms.0 as i64,
            ..self
        }
    }

    fn served_by(self, server: Server, now: Moment<'_>) -> Self {
        let Server { reporter, call, key: served_key } = server;
        let served = Self { attempts: self.attempts + 1, call, served_key, ..self };
        match reporter {
            Some(holder) => Self { holder, ..served.leased(now) },
            None => Self { delivery: Delivery::Delivered, ..served },
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn any_event(rng: &mut StdRng) -> Event {
        let server =
            Server { reporter: rng.random_bool(0.9).then(String::new), ..Server::default() };
        let (attempt, voidable) = (rng.random_range(0..5), rng.random_bool(0.3));
        match rng.random_range(0..16) {
            0 | 1 => Event::Dispatch { call: 0 },
            2..=4 => {
                Event::Settle { tx_hash: None, server: rng.random_bool(0.8).then_some(server) }
            }
            5 => [Event::Refuse("no".into()), Event::Abandon, Event::NotSent, Event::Doubt]
                [attempt as usize % 4]
                .clone(),
            6..=9 => Event::Redeem(server),
            10 => Event::Deliver { attempt },
            11 => Event::Fail { attempt, voidable },
            12 => Event::Lapse,
            13 => Event::Renew,
            14 => Event::GiveUp { voidable },
            _ => Event::Close,
        }
    }

    #[test]
    fn no_sequence_of_events_serves_unpaid_or_returns_what_was_delivered() {
        let timers = RailConfig::default();
        let mut endings = std::collections::HashSet::new();
        for seed in 0..3_000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut now = Moment { wall_ms: 0, steady_ms: 0, timers: &timers };
            let mut state = Progress::claimed(now);
            for _ in 0..60 {
                now.steady_ms += rng.random_range(0..90_000);
                let event = any_event(&mut rng);
                let Some(next) = state.after(event.clone(), now) else { continue };
                let step = format!("seed {seed}: {state:?} after {event:?}");
                assert!(state.is_open() || state.payment == Payment::Owed, "{step}");
                assert!(
                    next.version == state.version + 1 && next.attempts <= MAX_ATTEMPTS,
                    "{step}"
                );
                if next.attempts > state.attempts {
                    assert_eq!(next.payment, Payment::Settled, "{step}");
                    assert!(
                        state.attempts == 0
                            || state.standing(now.steady_ms) == Standing::Redeemable,
                        "{step}"
                    );
                }
                if state.delivery == Delivery::Delivered {
                    assert_eq!(
                        (next.payment, next.delivery),
                        (Payment::Cleared, Delivery::Delivered),
                        "{step}"
                    );
                }
                if matches!(event, Event::GiveUp { .. }) {
                    assert_ne!(state.delivery, Delivery::Leased, "{step}");
                }
                assert!(next.payment != Payment::Refused || next.settled_ms.is_none(), "{step}");
                state = next;
            }
            endings.insert(state.payment);
        }
        assert!(
            [Payment::Cleared, Payment::Voided, Payment::Owed, Payment::Refused]
                .iter()
                .all(|end| endings.contains(end))
        );
    }
}
