//! What can happen to a claim. `Progress::after` says when each can.

use farebox_wire::{SettlementId, Usd};

/// The call that serves a payment.
#[derive(Clone, Debug, Default)]
pub struct LeaseHolder {
    /// The run of the caller's host, if it will report. If not, the payment counts as delivered
    /// at once.
    pub reporter: Option<String>,
    pub call: i64,
    pub key: Option<[u8; 32]>,
}

/// Something that happens to a claim.
#[derive(Clone, Debug)]
pub enum Event {
    /// The handler is to run before the money moves.
    ServeFirst(LeaseHolder),
    /// The seller states the charge, on a claim for a maximum.
    Charge {
        attempt: u32,
        due: Usd,
    },
    Dispatch {
        call: i64,
    },
    /// The money moved. There is no `holder` when no buyer is waiting, as in reconcile.
    Settle {
        captured: Usd,
        tx_hash: Option<String>,
        response: Option<String>,
        holder: Option<LeaseHolder>,
    },
    Refuse(String),
    NotSent,
    /// The outcome is unknown. The backend may have named a transaction.
    Doubt {
        tx_hash: Option<String>,
    },
    /// An answer that was served first is sent, though its money was not sent or is in doubt.
    Release {
        sent: bool,
        tx_hash: Option<String>,
    },
    /// An unsent claim is given up.
    Abandon,
    /// An unserved claim is served again. The fields after `holder` are those of [`super::ServedRequest`].
    Redeem {
        holder: LeaseHolder,
        request: Option<[u8; 32]>,
        handler_id: Option<SettlementId>,
    },
    /// The holder is still sending its answer, and gets a whole lease again.
    Extend {
        attempt: u32,
    },
    /// The holder is about to send a redirect. `repeats` says that no work was done before it.
    Point {
        attempt: u32,
        target: [u8; 32],
        get_target: Option<[u8; 32]>,
        repeats: bool,
    },
    /// The same as `Point`, for a maximum that goes on to the target with nothing charged.
    Carry {
        attempt: u32,
        target: [u8; 32],
        get_target: Option<[u8; 32]>,
    },
    /// The holder has sent it.
    Redirect {
        attempt: u32,
    },
    /// The buyer asks for the target.
    Follow {
        holder: LeaseHolder,
        request: [u8; 32],
        is_cheaper: bool,
    },
    /// The payment goes no further than the redirect.
    Conclude,
    Deliver {
        attempt: u32,
    },
    Fail {
        attempt: u32,
        voidable: bool,
    },
    /// The credential of a pass, or of a request that a pass has served, is good for one more request.
    Expect {
        target: [u8; 32],
        get_target: Option<[u8; 32]>,
    },
    /// That request has come.
    Arrive,
    /// A bill's record or a pass is durable, whoever holds the lease. `key` is the claim's idempotency key.
    Record {
        key: Option<[u8; 32]>,
    },
    /// The lease's deadline has passed, or its holder is dead.
    Lapse,
    /// The holder gets a whole lease again, in which to report.
    Renew,
    /// A clock that was fast set the deadlines. The refund is really due at this time.
    Retime {
        refund_at_ms: i64,
    },
    /// Nobody came to redeem.
    GiveUp {
        voidable: bool,
    },
    /// The money has ended where the delivery says that it should.
    Close,
}
