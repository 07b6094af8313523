//! The rail's claims against the ledger's transfers.

use rusqlite::{Connection, OptionalExtension, Result};

use crate::{Report, name};

/// Payer, payee, amount and shares.
type Terms = (Option<String>, String, i64, Option<String>);

/// Where a payment stands, if its two states make sense together. Following a redirect is no attempt.
fn ending(payment: &str, delivery: &str, attempts: u32) -> Option<&'static str> {
    Some(match (payment, delivery, attempts) {
        (_, _, 4..) => return None,
        ("refused", "waiting", 0 | 1) => "refused",
        ("covered", "waiting", 0) => "covered",
        ("cleared", "delivered", 1..) => "delivered",
        ("settled", "waiting" | "failed" | "lapsed", 0..=2) => "redeemable",
        ("voided", "waiting" | "failed" | "lapsed", _) => "refunded",
        ("owed", "waiting" | "failed" | "lapsed", _) => "owed",
        ("refused", "delivered", 1) => "uncollectable",
        ("unsent" | "dispatched", "waiting" | "leased", 0 | 1)
        | ("unsent", "redirected", 1)
        | ("unsent" | "dispatched", "delivered", 1) => "open",
        ("settled", ..) | ("voiding", "waiting" | "failed" | "lapsed", _) => "open",
        _ => return None,
    })
}

/// The shares of a `charge` on a maximum, as a transfer keeps them. The fee comes first, and the splits
/// are of what it leaves.
fn shares_of(db: &Connection, charge: i64, upto: &str) -> Result<Option<String>> {
    let sql = "SELECT value -> 0, value ->> 1, value ->> 2 FROM json_each(?, '$.cuts')";
    let (mut base, mut shares) = (i128::from(charge), Vec::new());
    for cut in
        db.prepare_cached(sql)?.query_map([upto], |row| <(String, i64, bool)>::try_from(row))?
    {
        let (org, basis_points, fee) = cut?;
        let micros = base * i128::from(basis_points) / 10_000;
        base -= if fee { micros } else { 0 };
        shares.extend(
            (micros > 0).then(|| format!(r#"{{"org":{org},"micros":{micros},"fee":{fee}}}"#)),
        );
    }
    Ok((!shares.is_empty()).then(|| format!("[{}]", shares.join(","))))
}

/// What the rail has recorded, the ledger must have. A store from before the two shared their
/// transactions can have a payment that is a step further on the ledger.
pub fn check_claims(db: &Connection, report: &mut Report) -> Result<()> {
    let mut transfer = db.prepare(
        "SELECT state, payer, payee, amount, shares FROM transfers WHERE seq = ? AND id = ?",
    )?;
    let mut claims = db.prepare("SELECT id, backend, payment, delivery, attempts - follows, iif(backend = 'stripe', backend, payer), payee_org, coalesce(captured, amount), shares, transfer, upto FROM settlements")?;
    let mut rows = claims.query([])?;
    while let Some(row) = rows.next()? {
        let (id, backend, payment, delivery, attempts): (Vec<u8>, String, String, String, u32) =
            row.try_into()?;
        let charge = row.get(7)?;
        let shares = match row.get::<_, Option<String>>(10)? {
            Some(upto) => shares_of(db, charge, &upto)?,
            None => row.get(8)?,
        };
        let terms: Terms = (row.get(5)?, row.get(6)?, charge, shares);
        match ending(&payment, &delivery, attempts) {
            Some(ending) => *report.payments.entry(ending).or_default() += 1,
            None => report.mismatch(format!(
                "{}: it cannot be {payment} and {delivery} after {attempts} attempts",
                name(&id)
            )),
        }
        let allowed: &[&str] = match payment.as_str() {
            _ if backend != "ledger" && backend != "stripe" || charge == 0 => &["absent"],
            "unsent" | "dispatched" => &["absent", "pending", "posted", "voided"],
            // An operator can settle a doubt about a card, and the credit then follows.
            "settled" | "voiding" if backend == "stripe" => {
                &["absent", "pending", "posted", "voided"]
            }
            "settled" if delivery == "delivered" => &["pending", "posted"],
            "settled" => &["pending", "posted", "voided"],
            "cleared" => &["posted"],
            "voiding" => &["pending", "voided"],
            "voided" => &["voided"],
            _ => &["absent"],
        };
        let found = transfer.query_row((row.get::<_, Option<i64>>(9)?, &id), |row| {
            Ok((row.get::<_, String>(0)?, (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?)))
        });
        let (state, booked): (String, Terms) =
            found.optional()?.unwrap_or(("absent".into(), terms.clone()));
        if !allowed.contains(&state.as_str()) {
            report.mismatch(format!(
                "{}: it is {payment} and {delivery} on the rail, but {state} on the ledger",
                name(&id)
            ));
        } else if booked != terms {
            report.mismatch(format!(
                "{}: the ledger has other parties, shares or amount than its claim",
                name(&id)
            ));
        }
    }
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM settlements
               WHERE delivery = 'delivered' AND settled_ms IS NULL AND NOT on_credit";
    report.none_of(db, "it was delivered unpaid, and not on credit", sql)?;
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM settlements
               WHERE captured > amount OR captured != coalesce(due, amount) OR (captured IS NULL) != (settled_ms IS NULL)";
    report.none_of(
        db,
        "what it captured is not its charge, or is over what was authorised",
        sql,
    )?;
    // A maximum that was answered with a redirect has paid nothing, and its key replays that redirect.
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM settlements AS spent WHERE payment = 'covered' AND NOT EXISTS (
                   SELECT 1 FROM settlements AS paid WHERE paid.id = spent.covered_by
                   AND (paid.settled_ms IS NOT NULL OR paid.delivery = 'delivered' OR paid.follows > 0
                       OR paid.upto IS NOT NULL AND paid.attempts > 0 AND paid.served_key = spent.idempotency_key)
                   AND paid.signer = spent.signer AND (paid.fingerprint = spent.fingerprint
                       OR paid.listing = spent.listing AND (paid.amount = spent.amount OR paid.follows > 0
                           OR spent.pass_ms IS NOT NULL AND spent.created_ms <= paid.settled_ms + paid.pass_ms + 1000)))";
    report.none_of(
        db,
        "no payment by its signer for its request, its price or a pass covers it",
        sql,
    )
}

/// What the ledger has done, the rail must have asked for.
pub fn check_transfers(db: &Connection, report: &mut Report) -> Result<()> {
    let mut transfers = db.prepare(
        "SELECT transfers.id, state, coalesce(payment, 'absent'), coalesce(delivery, 'unknown')
         FROM transfers LEFT JOIN settlements ON settlements.id = transfers.id AND transfer = transfers.seq",
    )?;
    for transfer in
        transfers.query_map([], |row| <(Vec<u8>, String, String, String)>::try_from(row))?
    {
        let (id, state, payment, delivery) = transfer?;
        let asked_for = match state.as_str() {
            "pending" => ["dispatched", "settled", "cleared", "voiding", "voided"]
                .contains(&payment.as_str()),
            "posted" => delivery == "delivered",
            _ => payment == "voiding" || payment == "voided",
        };
        if !asked_for {
            report.mismatch(format!(
                "{}: it is {state} on the ledger, but {payment} and {delivery} on the rail",
                name(&id)
            ));
        }
    }
    Ok(())
}
