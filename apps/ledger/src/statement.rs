//! The rule of a statement: it follows an org's `available` account, with a row for each thing that
//! happened to it.

use farebox_wire::shares::Share;

/// Where a statement has got to: the last entry's time and `seq`, and the balance after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub at_ms: i64,
    pub seq: i64,
    pub balance_micros: i64,
}

/// One entry on an org's `available` account, with what is known of its cause.
pub struct Entry {
    pub seq: i64,
    pub at_ms: i64,
    pub cause: String,
    pub source: i64,
    pub micros: i64,
    /// The id or the ref of its cause, if that has one.
    pub reference: Option<String>,
    /// These three are of the payment, for an entry that posts one.
    pub payee: Option<String>,
    pub shares: Vec<Share>,
    pub is_top_up: bool,
}

/// One row.
#[derive(Debug)]
pub struct Line {
    pub kind: &'static str,
    pub reference: String,
    pub micros: i64,
    pub place: Place,
}

/// How a deposit's ref begins if it credits a payment on a chain.
pub const TOP_UP_REF: &str = "top-up:";

impl Entry {
    fn kind(&self, org: &str) -> &'static str {
        let is_fee =
            |share: &Share| share.fee && share.org == org && share.micros as i64 == self.micros;
        match self.cause.as_str() {
            "deposit" if self.reference.as_ref().is_some_and(|it| it.starts_with(TOP_UP_REF)) => {
                "top_up"
            }
            "deposit" => "deposit",
            "hold" => "purchase",
            "void" => "void",
            "post" if self.is_top_up => "top_up",
            "post" if self.payee.as_deref() == Some(org) => "sale",
            "post" if self.shares.iter().any(is_fee) => "fee",
            "post" => "split",
            "refund" => "refund",
            "unrefund" => "refund_undone",
            "request" => "payout",
            "reject" => "payout_rejected",
            "reserve" => "token",
            "release" => "token_released",
            "authorize" => "maximum",
            _ => "maximum_released",
        }
    }

    /// A token and a maximum are named by their numbers, since their own rows may be gone.
    fn reference(&self) -> String {
        match (&self.reference, self.cause.as_str()) {
            (Some(reference), _) => {
                reference.strip_prefix(TOP_UP_REF).unwrap_or(reference).to_owned()
            }
            (None, "reserve" | "release") => format!("token_{}", self.source),
            (None, _) => format!("maximum_{}", self.source),
        }
    }
}

/// The rows for `entries`, which follow `start`. A payment that is shared out leaves its payer an
/// entry for each share, and those make one row.
pub fn lines(org: &str, start: Place, entries: &[Entry]) -> Vec<Line> {
    let is_one = |one: &Entry, next: &Entry| {
        (one.source, one.kind(org), one.micros < 0)
            == (next.source, next.kind(org), next.micros < 0)
    };
    let mut balance_micros = start.balance_micros;
    let line = |parts: &[Entry]| {
        let (last, micros) = (parts.last()?, parts.iter().map(|part| part.micros).sum());
        balance_micros = balance_micros.saturating_add(micros);
        let place = Place { at_ms: last.at_ms, seq: last.seq, balance_micros };
        Some(Line { kind: last.kind(org), reference: last.reference(), micros, place })
    };
    entries.chunk_by(is_one).filter_map(line).collect()
}
