//! The two states of a claim, and every transition between them.

mod event;

use farebox_kit::{config::RailConfig, stored_enum};
use farebox_wire::{SettlementId, Usd};

pub use self::event::{Event, LeaseHolder};

/// How often one payment may run the handler, apart from following redirects.
pub const MAX_ATTEMPTS: u32 = 3;
/// How many redirects in a row one payment follows.
pub const MAX_HOPS: u32 = 3;
/// How long a report is awaited once its lease is found to have run out. The rail or its store may
/// have been away until then, and a caller sends a missed report again twice in this time.
pub const LATE_REPORT_MS: i64 = 1_000;

stored_enum! {
    /// Where the money is.
    pub enum PaymentState {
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
        /// Never charged, because an earlier payment covers its request.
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
    pub enum DeliveryState {
        Waiting = "waiting",
        /// One request holds the claim, to move its money or to serve it.
        Leased = "leased",
        Delivered = "delivered",
        Failed = "failed",
        /// The lease ended with no report.
        Lapsed = "lapsed",
        /// The buyer was sent a redirect, and has the time of a lease in which to follow it.
        Redirected = "redirected",
    }
}

/// The part of a claim that changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub version: u32,
    pub payment: PaymentState,
    pub delivery: DeliveryState,
    /// How many leases to serve have been granted.
    pub attempts: u32,
    /// The run of the host that holds the lease; empty for a caller outside it.
    pub holder: String,
    /// The id of the call that took the last lease.
    pub call: i64,
    /// The idempotency key that came with that call. Only it may fetch the answer again.
    pub served_key: Option<[u8; 32]>,
    /// Once the lease has lapsed, until when its report is awaited.
    pub lease_until_ms: i64,
    pub refund_at_ms: i64,
    pub settled_ms: Option<i64>,
    /// The charge that the seller has stated, on a claim for a maximum.
    pub due: Option<Usd>,
    /// What was taken, once the money has moved. The claim's `amount` is the most that can be.
    pub captured: Option<Usd>,
    pub tx_hash: Option<String>,
    /// The facilitator's own answer, for `PAYMENT-RESPONSE`.
    pub response: Option<String>,
    /// The current lease, or the delivery, began before the money moved.
    pub on_credit: bool,
    /// Why the backend refused.
    pub reason: Option<String>,
    /// When `delivery` last changed, and when the claim closed.
    pub delivery_ms: Option<i64>,
    pub closed_ms: Option<i64>,
    /// What its payee has given back. No event changes it: only a claim that has closed is refunded.
    pub refunded: Usd,
    pub served: ServedRequest,
}

/// Which request a payment serves, if a redirect or a redemption has made that differ from the one
/// that it was signed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServedRequest {
    /// The fingerprint of the request that was served last.
    pub request: Option<[u8; 32]>,
    /// The id that the handler was shown, if not the claim's.
    pub handler_id: Option<SettlementId>,
    /// The fingerprint of the request that the answer redirects to.
    pub target: Option<[u8; 32]>,
    /// The fingerprint of a GET of the target's URL, if some clients would send that instead.
    pub get_target: Option<[u8; 32]>,
    /// The redirects followed in a row, and in all.
    pub hops: u32,
    pub follows: u32,
    /// A redirect was itself worth the price, so a failure at its target does not undo the sale.
    pub earned: bool,
}

impl ServedRequest {
    pub fn leads_to(&self, request: [u8; 32]) -> bool {
        self.target.is_some() && [self.target, self.get_target].contains(&Some(request))
    }
}

/// What can be done with a claim now, given its two states and the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimStatus {
    InFlight,
    Unsent,
    InDoubt,
    /// Paid and unserved, with an attempt left.
    Redeemable,
    /// Paid and unserved, with no attempt left.
    Exhausted,
    /// If it was served before settling, its money may still have to be collected.
    Delivered,
    Redirected,
    Voiding,
    /// Closed, at no cost to the buyer.
    Void,
    Covered,
    Owed,
}

/// The time of a transition, and the timers that run from it.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    pub wall_ms: i64,
    pub steady_ms: i64,
    pub timers: &'a RailConfig,
    /// The run of the rail's host.
    pub run: &'a str,
}

impl Progress {
    /// A claim that has yet to be dispatched.
    pub fn claimed(now: Moment<'_>) -> Self {
        Self {
            version: 0,
            payment: PaymentState::Unsent,
            delivery: DeliveryState::Waiting,
            attempts: 0,
            holder: String::new(),
            call: 0,
            served_key: None,
            lease_until_ms: 0,
            refund_at_ms: now.steady_ms + now.timers.refund_window_ms.0 as i64,
            settled_ms: None,
            due: None,
            captured: None,
            tx_hash: None,
            response: None,
            on_credit: false,
            reason: None,
            delivery_ms: None,
            closed_ms: None,
            refunded: Usd::ZERO,
            served: ServedRequest::default(),
        }
    }

    /// A payment that is spent without being charged.
    pub fn covered(now: Moment<'_>) -> Self {
        Self { payment: PaymentState::Covered, ..Self::claimed(now) }
    }

    /// Whether the claim can still change by itself, so that reconcile must watch it.
    pub fn is_open(&self) -> bool {
        matches!(
            self.payment,
            PaymentState::Unsent
                | PaymentState::Dispatched
                | PaymentState::Settled
                | PaymentState::Voiding
        )
    }

    pub fn status(&self, steady_ms: i64) -> ClaimStatus {
        match (self.payment, self.delivery) {
            (_, DeliveryState::Delivered) => ClaimStatus::Delivered,
            (_, DeliveryState::Redirected) => ClaimStatus::Redirected,
            (_, DeliveryState::Leased) if steady_ms < self.lease_until_ms => ClaimStatus::InFlight,
            (PaymentState::Unsent, _) => ClaimStatus::Unsent,
            (PaymentState::Dispatched, _) => ClaimStatus::InDoubt,
            (PaymentState::Settled, _) if self.attempts < MAX_ATTEMPTS + self.served.follows => {
                ClaimStatus::Redeemable
            }
            (PaymentState::Settled, _) => ClaimStatus::Exhausted,
            (PaymentState::Cleared, _) => ClaimStatus::Delivered,
            (PaymentState::Voiding, _) => ClaimStatus::Voiding,
            (PaymentState::Refused | PaymentState::Voided, _) => ClaimStatus::Void,
            (PaymentState::Covered, _) => ClaimStatus::Covered,
            (PaymentState::Owed, _) => ClaimStatus::Owed,
        }
    }

    /// Whether its lease has run out, and that is not on record yet. A claim in doubt is left out.
    pub fn is_due_to_lapse(&self, steady_ms: i64) -> bool {
        self.delivery == DeliveryState::Leased
            && matches!(
                self.status(steady_ms),
                ClaimStatus::Redeemable | ClaimStatus::Exhausted | ClaimStatus::Unsent
            )
    }

    /// How much longer the report of a lapsed lease is awaited, if it is.
    pub fn awaits_report_ms(&self, steady_ms: i64) -> Option<u64> {
        let left_ms = self.lease_until_ms - steady_ms;
        let is_lapsed = match (self.payment, self.delivery) {
            (PaymentState::Unsent, DeliveryState::Waiting) => self.attempts > 0,
            states => states == (PaymentState::Settled, DeliveryState::Lapsed),
        };
        (is_lapsed && (1..=LATE_REPORT_MS).contains(&left_ms)).then_some(left_ms as u64)
    }

    /// The next version, or none if `event` cannot happen now.
    pub fn after(&self, event: Event, now: Moment<'_>) -> Option<Self> {
        let is_expecting = matches!(event, Event::Expect { .. });
        let mut next = self.transition(event, now)?;
        if (next.delivery, next.attempts) != (self.delivery, self.attempts) {
            next.delivery_ms = Some(now.wall_ms);
        }
        let can_go_on = matches!(next.payment, PaymentState::Settled | PaymentState::Unsent);
        if !is_expecting && (next.delivery == DeliveryState::Delivered || !can_go_on) {
            next.served.target = None;
        }
        next.closed_ms = (!next.is_open()).then(|| self.closed_ms.unwrap_or(now.wall_ms));
        Some(next)
    }

    fn transition(&self, event: Event, now: Moment<'_>) -> Option<Self> {
        use {DeliveryState as D, PaymentState as P};
        let status = self.status(now.steady_ms);
        let to = |payment, delivery| Self {
            version: self.version + 1,
            payment,
            delivery,
            on_credit: self.on_credit && matches!(delivery, D::Leased | D::Delivered),
            ..self.clone()
        };
        // A claim that was served before settling stays delivered, whatever becomes of its money.
        let idle = if self.delivery == D::Delivered { D::Delivered } else { D::Waiting };
        let serves_first = self.on_credit && self.delivery == D::Leased;
        // Whether this attempt is still the newest. It can be so after its lease has run out.
        let holds = |attempt| {
            self.payment == P::Settled
                && matches!(self.delivery, D::Leased | D::Lapsed)
                && attempt == self.attempts
        };
        // The same, for a claim that is served before it is settled.
        let is_newest = |attempt| attempt > 0 && attempt == self.attempts;
        // A lease is ended early only if its holder is dead, and will send no report.
        let report_due_ms =
            now.steady_ms + if status == ClaimStatus::InFlight { 0 } else { LATE_REPORT_MS };
        let served = self.served;
        Some(match (event, self.payment, self.delivery) {
            (Event::ServeFirst(holder), P::Unsent, D::Waiting)
                if self.attempts == 0 && holder.reporter.is_some() =>
            {
                Self { on_credit: true, ..to(P::Unsent, D::Waiting).served_by(holder, now) }
            }
            (Event::Charge { attempt, due }, P::Unsent, D::Leased | D::Waiting)
                if is_newest(attempt) && self.due.is_none() =>
            {
                Self { due: Some(due), ..to(P::Unsent, self.delivery) }
            }
            (Event::Dispatch { .. }, P::Unsent, D::Delivered) => to(P::Dispatched, D::Delivered),
            (Event::Dispatch { call }, P::Unsent, _) if serves_first && call == self.call => {
                to(P::Dispatched, D::Leased).leased(now)
            }
            (Event::Dispatch { call }, P::Unsent, _) if status == ClaimStatus::Unsent => Self {
                call,
                holder: now.run.to_owned(),
                ..to(P::Dispatched, D::Waiting).leased(now)
            },
            (Event::Abandon, P::Unsent, _) if status != ClaimStatus::InFlight => {
                to(P::Refused, idle)
            }

            (Event::Settle { captured, tx_hash, response, holder }, P::Dispatched, _) => {
                let (settled_ms, refund_at_ms) =
                    (Some(now.wall_ms), Self::claimed(now).refund_at_ms);
                let settled = |delivery| Self {
                    captured: Some(captured),
                    tx_hash,
                    response,
                    settled_ms,
                    refund_at_ms,
                    ..to(P::Settled, delivery)
                };
                match holder.filter(|_| idle == D::Waiting) {
                    Some(_) if serves_first => settled(D::Leased).leased(now),
                    Some(holder) => settled(D::Waiting).served_by(holder, now),
                    None => settled(idle),
                }
            }
            (Event::Refuse(reason), P::Dispatched, _) => {
                Self { reason: Some(reason), ..to(P::Refused, idle) }
            }
            (Event::NotSent, P::Dispatched, _) => to(P::Unsent, idle),
            (Event::Lapse, P::Dispatched, D::Leased) => to(P::Dispatched, D::Waiting),
            (Event::Doubt { tx_hash }, P::Dispatched, delivery)
                if delivery == D::Leased || tx_hash.is_some() && tx_hash != self.tx_hash =>
            {
                Self { tx_hash: tx_hash.or(self.tx_hash.clone()), ..to(P::Dispatched, idle) }
            }
            (Event::Release { sent, tx_hash }, P::Dispatched, _) if serves_first => {
                let payment = if sent { P::Dispatched } else { P::Unsent };
                Self { tx_hash, ..to(payment, D::Leased).leased(now) }
            }
            (Event::Deliver { attempt }, P::Unsent | P::Dispatched, _)
                if is_newest(attempt) && (serves_first || self.delivery == D::Waiting) =>
            {
                Self { on_credit: true, ..to(self.payment, D::Delivered) }
            }
            (Event::Fail { attempt, .. }, P::Unsent, _) if serves_first && is_newest(attempt) => {
                to(P::Refused, D::Waiting)
            }
            (Event::Fail { attempt, .. }, P::Dispatched, _)
                if serves_first && is_newest(attempt) =>
            {
                to(P::Dispatched, D::Waiting)
            }
            (Event::Lapse, P::Unsent, D::Leased) => {
                Self { lease_until_ms: report_due_ms, ..to(P::Unsent, D::Waiting) }
            }

            (Event::Carry { attempt, target, get_target }, P::Unsent, _)
                if serves_first && is_newest(attempt) && served.hops < MAX_HOPS =>
            {
                let served = ServedRequest { target: Some(target), get_target, ..served };
                Self { served, ..to(P::Unsent, D::Leased).leased(now) }
            }
            (Event::Redirect { attempt }, P::Unsent, D::Leased | D::Waiting)
                if is_newest(attempt) && served.target.is_some() =>
            {
                to(P::Unsent, D::Waiting).redirected_to(served.target, now)
            }
            (Event::Conclude, P::Unsent, _) if served.target.is_some() => {
                to(P::Refused, D::Waiting)
            }

            (Event::Redeem { holder, request, handler_id }, P::Settled, _)
                if status == ClaimStatus::Redeemable =>
            {
                // A retry of the last request is still that many hops from the first.
                let hops = if request == served.request { served.hops } else { 0 };
                let served = ServedRequest {
                    request,
                    handler_id,
                    hops,
                    follows: served.follows,
                    ..ServedRequest::default()
                };
                Self { served, ..to(P::Settled, D::Waiting) }.served_by(holder, now)
            }
            (Event::Extend { attempt }, payment, _)
                if holds(attempt) || serves_first && is_newest(attempt) =>
            {
                to(payment, D::Leased).leased(now)
            }

            (Event::Point { attempt, target, get_target, repeats }, ..) if holds(attempt) => {
                let target = Some(target).filter(|_| served.hops < MAX_HOPS);
                let served = ServedRequest {
                    target,
                    get_target,
                    earned: served.earned || !repeats,
                    ..served
                };
                Self { served, ..to(P::Settled, D::Leased).leased(now) }
            }
            (Event::Redirect { attempt }, ..) if holds(attempt) => {
                to(P::Settled, D::Waiting).redirected_to(served.target, now)
            }
            (
                Event::Follow { holder, request, is_cheaper },
                payment @ (P::Settled | P::Unsent),
                _,
            ) if served.leads_to(request) => {
                let served = ServedRequest {
                    request: Some(request),
                    target: None,
                    get_target: None,
                    hops: served.hops + 1,
                    follows: served.follows + 1,
                    earned: served.earned || is_cheaper && payment == P::Settled,
                    ..served
                };
                Self { served, on_credit: payment == P::Unsent, ..to(payment, D::Waiting) }
                    .served_by(holder, now)
            }
            // The sale stands, and the buyer may try the target again.
            (Event::Fail { attempt, .. }, ..)
                if holds(attempt) && served.earned && served.hops > 0 =>
            {
                let again = served.request.filter(|_| served.hops < MAX_HOPS);
                to(P::Settled, D::Waiting).redirected_to(again, now)
            }
            (Event::Conclude, P::Settled, _) if served.target.is_some() => {
                to(P::Settled, D::Delivered)
            }

            // A report from any attempt counts, however late, unless a refund has come first.
            (
                Event::Deliver { attempt },
                P::Settled | P::Owed,
                D::Waiting | D::Leased | D::Lapsed | D::Failed | D::Redirected,
            ) if (1..=self.attempts).contains(&attempt) && self.refunded == Usd::ZERO => {
                to(P::Settled, D::Delivered)
            }
            (Event::Fail { attempt, voidable }, ..) if holds(attempt) => {
                to(if voidable { P::Voiding } else { P::Settled }, D::Failed)
            }
            (Event::Record { key }, P::Settled, D::Waiting | D::Leased | D::Lapsed | D::Failed) => {
                Self {
                    attempts: self.attempts.max(1),
                    served_key: self.served_key.or(key),
                    ..to(P::Settled, D::Delivered)
                }
            }
            (Event::Expect { target, get_target }, P::Cleared | P::Covered, _)
                if served.hops < MAX_HOPS =>
            {
                let served = ServedRequest { target: Some(target), get_target, ..served };
                Self { served, ..to(self.payment, self.delivery) }
            }
            (Event::Arrive, P::Cleared | P::Covered, _) if served.target.is_some() => {
                let served = ServedRequest { hops: served.hops + 1, ..served };
                Self { served, ..to(self.payment, self.delivery) }
            }
            (Event::Lapse, P::Settled, D::Leased) => {
                Self { lease_until_ms: report_due_ms, ..to(P::Settled, D::Lapsed) }
            }
            (Event::Renew, payment, D::Leased) if serves_first || payment == P::Settled => {
                to(payment, D::Leased).leased(now)
            }
            (Event::Retime { refund_at_ms }, ..) if self.is_open() => Self {
                version: self.version + 1,
                refund_at_ms: refund_at_ms.min(self.refund_at_ms),
                lease_until_ms: self.lease_until_ms.min(self.clone().leased(now).lease_until_ms),
                ..self.clone()
            },
            (Event::GiveUp { voidable }, P::Settled, D::Waiting | D::Lapsed | D::Failed)
                if status == ClaimStatus::Exhausted || now.steady_ms >= self.refund_at_ms =>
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
            delivery: DeliveryState::Leased,
            lease_until_ms: now.steady_ms + now.timers.lease_ms.0 as i64,
            ..self
        }
    }

    /// With no target left to follow, the redirect is the whole delivery.
    fn redirected_to(self, target: Option<[u8; 32]>, now: Moment<'_>) -> Self {
        let delivery =
            if target.is_some() { DeliveryState::Redirected } else { DeliveryState::Delivered };
        Self { delivery, served: ServedRequest { target, ..self.served }, ..self.leased(now) }
    }

    fn served_by(self, holder: LeaseHolder, now: Moment<'_>) -> Self {
        let LeaseHolder { reporter, call, key: served_key } = holder;
        let next = Self { attempts: self.attempts + 1, call, served_key, ..self };
        match reporter {
            Some(holder) => Self { holder, ..next.leased(now) },
            None => Self { delivery: DeliveryState::Delivered, ..next },
        }
    }
}

#[cfg(test)]
mod tests;
