//! A claim as a row.

use farebox_kit::{
    db::{Row, SqlResult, Value},
    params,
};
use farebox_wire::{SettlementId, Usd, shares};
use serde_json::json;

use crate::claim::{
    Claim, Frozen, Pass,
    state::{Progress, ServedRequest},
};

pub const BY_ID: &str = "SELECT * FROM settlements WHERE id = $1";

pub const INSERT: &str = "INSERT INTO settlements VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18,
    $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34, $35, $36,
    $37, $38, $39, $40, $41, $42, $43, $44, $45, $46, $47, $48, $49, $50, $51, $52, $53, $54, $55, $56, $57)";

/// It fails if another replica has changed the row.
pub const UPDATE: &str = "UPDATE settlements SET version = CASE WHEN version = $17 THEN $2 END,
    payment = $3, delivery = $4, attempts = $5,
    holder = $6, lease_until_ms = $7, refund_at_ms = $8, settled_ms = $9, tx_hash = $10, reason = $11,
    call = $12, served_key = $13, on_credit = $14, response = $15, open = $16,
    delivery_ms = $18, closed_ms = $19,
    request = $20, handler_id = $21, target = $22, get_target = $23,
    hops = $24, follows = $25, earned = $26, captured = $27, transfer = $28, due = $29,
    evidence = CASE WHEN $16 THEN evidence END WHERE seq = $1";

#[rustfmt::skip]
pub fn inserted(seq: i64, c: &Claim, transfer: Option<i64>, counted_by: u32) -> impl AsRef<[Value<'_>]> {
    let (p, upto) = (&c.progress, c.upto.as_ref().map(|upto| json!(upto).to_string()));
    let evidence = c.evidence.as_ref().filter(|_| p.is_open());
    params![
        seq, &c.id, &c.credential, &c.fingerprint, &c.signer, &c.nonce, c.payer.as_ref(),
        c.api_key_id.as_ref(), &c.payee, &c.payee_org, c.amount, &c.network, &c.backend, &c.listing,
        &c.resource, c.idempotency_key.as_ref(), c.key_turn, c.covered_by.as_ref(), c.created_ms,
        p.version, p.payment, p.delivery, p.attempts, &p.holder, p.lease_until_ms, p.refund_at_ms,
        p.settled_ms, p.tx_hash.as_ref(), p.reason.as_ref(), p.call, p.served_key.as_ref(),
        p.on_credit, p.response.as_ref(), p.is_open(), evidence, c.expires_ms,
        c.quote.as_ref(), c.bill.as_ref(), shares::stored(&c.shares),
        p.refunded, p.delivery_ms, p.closed_ms,
        p.served.request.as_ref(), p.served.handler_id.as_ref(), p.served.target.as_ref(),
        p.served.get_target.as_ref(), p.served.hops, p.served.follows, p.served.earned,
        p.captured, transfer, counted_by, c.signs_receipt.then_some(true),
        upto, p.due, c.pass.map(|pass| pass.life_ms), c.pass.and_then(|pass| pass.turn),
    ]
}

#[rustfmt::skip]
pub fn updated(seq: i64, was: u32, p: &Progress, transfer: Option<i64>) -> impl AsRef<[Value<'_>]> {
    params![
        seq, p.version, p.payment, p.delivery, p.attempts, &p.holder, p.lease_until_ms,
        p.refund_at_ms, p.settled_ms, p.tx_hash.as_ref(), p.reason.as_ref(), p.call,
        p.served_key.as_ref(), p.on_credit, p.response.as_ref(), p.is_open(), was, p.delivery_ms, p.closed_ms,
        p.served.request.as_ref(), p.served.handler_id.as_ref(), p.served.target.as_ref(),
        p.served.get_target.as_ref(), p.served.hops, p.served.follows, p.served.earned,
        p.captured, transfer, p.due,
    ]
}

pub fn numbered(row: Row<'_>) -> SqlResult<(i64, Claim)> {
    Ok((row.get(0)?, claim(row)?))
}

/// Reads `SELECT *` by position, which costs less than by name.
pub fn claim(row: Row<'_>) -> SqlResult<Claim> {
    let turn = row.get(56)?;
    let frozen = Frozen {
        id: SettlementId(row.get(1)?),
        credential: row.get(2)?,
        fingerprint: row.get(3)?,
        signer: row.get(4)?,
        nonce: row.get(5)?,
        payer: row.get(6)?,
        api_key_id: row.get(7)?,
        payee: row.get(8)?,
        payee_org: row.get(9)?,
        amount: row.usd(10)?,
        network: row.get(11)?,
        backend: row.get(12)?,
        listing: row.get(13)?,
        resource: row.get(14)?,
        idempotency_key: row.get(15)?,
        key_turn: row.get(16)?,
        covered_by: row.get::<Option<_>>(17)?.map(SettlementId),
        created_ms: row.get(18)?,
        evidence: row.get(34)?,
        expires_ms: row.get(35)?,
        quote: row.get(36)?,
        bill: row.get(37)?,
        shares: row.json::<Option<_>>(38)?.unwrap_or_default(),
        signs_receipt: row.get::<Option<_>>(52)?.unwrap_or_default(),
        upto: row.json(53)?,
        pass: row.get::<Option<_>>(55)?.map(|life_ms| Pass { life_ms, turn }),
    };
    Ok(Claim {
        frozen: frozen.into(),
        progress: Progress {
            version: row.get(19)?,
            payment: row.get(20)?,
            delivery: row.get(21)?,
            attempts: row.get(22)?,
            holder: row.get(23)?,
            lease_until_ms: row.get(24)?,
            refund_at_ms: row.get(25)?,
            settled_ms: row.get(26)?,
            due: row.get::<Option<_>>(54)?.map(Usd::from_micros),
            captured: row.get::<Option<_>>(49)?.map(Usd::from_micros),
            tx_hash: row.get(27)?,
            reason: row.get(28)?,
            call: row.get(29)?,
            served_key: row.get(30)?,
            on_credit: row.get(31)?,
            response: row.get(32)?,
            refunded: row.usd(39)?,
            delivery_ms: row.get(40)?,
            closed_ms: row.get(41)?,
            served: ServedRequest {
                request: row.get(42)?,
                handler_id: row.get::<Option<_>>(43)?.map(SettlementId),
                target: row.get(44)?,
                get_target: row.get(45)?,
                hops: row.get(46)?,
                follows: row.get(47)?,
                earned: row.get(48)?,
            },
        },
    })
}
