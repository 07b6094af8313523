//! Adds settlements that have closed to the sums by day, and to the look-ups by party. It runs in the
//! background, so that a payment's own writes do not pay for either.

use std::collections::{BTreeMap, BTreeSet};

use farebox_kit::{
    clock::day_of,
    db::{Conn, Db, Row, SqlResult, StoreError},
    params,
};
use farebox_ledger::money::Side;
use farebox_wire::{Usd, shares::Share};

use crate::{claim::Claim, store::Role};

const STEP: u32 = 8192;
/// A claim counts in the sums if it has closed with the money still its payee's.
const CLOSED: &str = "SELECT unswept.seq, payer, payee_org, CASE WHEN api_key_id IS NULL THEN signer END, listing, created_ms,
    CASE WHEN payment = 'cleared' OR payment = 'owed' THEN captured END,
    CASE WHEN shares IS NOT NULL OR upto IS NOT NULL THEN (SELECT shares FROM transfers WHERE transfers.seq = transfer) END
    FROM unswept CROSS JOIN settlements WHERE settlements.seq = unswept.seq AND NOT open ORDER BY unswept.seq LIMIT $1";

#[derive(Default)]
struct Tallies(BTreeMap<(String, &'static str, i64, String), Tally>);

#[derive(Clone, Copy, Default)]
struct Tally {
    payments: i64,
    gross: i64,
    refunded: i64,
    first_seq: i64,
    last_seq: i64,
}

/// What one read found to add.
#[derive(Default)]
struct Step {
    /// How many sweeps there had been.
    sweeps: i64,
    seqs: Vec<i64>,
    parties: Vec<(String, Side, i64)>,
    tallies: Tallies,
}

impl Tallies {
    fn add(
        &mut self,
        (payer, payee, listing): (Option<String>, String, String),
        created_ms: i64,
        more: Tally,
    ) {
        let (day_ms, paid) =
            (day_of(created_ms), payer.map(|org| (org, Role::Payer, String::new())));
        for (org, role, listing) in paid.into_iter().chain([(payee, Role::Payee, listing)]) {
            let add = |sum: &mut Tally| {
                *sum = Tally {
                    payments: sum.payments + more.payments,
                    gross: sum.gross.saturating_add(more.gross),
                    refunded: sum.refunded + more.refunded,
                    first_seq: sum.first_seq.min(more.first_seq),
                    last_seq: sum.last_seq.max(more.last_seq),
                }
            };
            self.0.entry((org, role.as_str(), day_ms, listing)).and_modify(add).or_insert(more);
        }
    }

    fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        let sql = "INSERT INTO tallies VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (org, role, day_ms, listing) DO UPDATE SET
            payments = tallies.payments + excluded.payments, gross = tallies.gross + excluded.gross, refunded = tallies.refunded + excluded.refunded,
            first_seq = CASE WHEN excluded.first_seq < tallies.first_seq THEN excluded.first_seq ELSE tallies.first_seq END,
            last_seq = CASE WHEN excluded.last_seq > tallies.last_seq THEN excluded.last_seq ELSE tallies.last_seq END";
        let rows = self.0.iter().map(|((org, role, day_ms, listing), t)| {
            params![
                org,
                *role,
                *day_ms,
                listing,
                t.payments,
                t.gross,
                t.refunded,
                t.first_seq,
                t.last_seq
            ]
        });
        db.defer(sql, rows)
    }
}

pub fn add_refund(db: Conn<'_>, seq: i64, claim: &Claim, amount: Usd) -> SqlResult<()> {
    let (mut tallies, parties) =
        (Tallies::default(), (claim.payer.clone(), claim.payee_org.clone(), claim.listing.clone()));
    tallies.add(
        parties,
        claim.created_ms,
        Tally {
            refunded: amount.micros() as i64,
            first_seq: seq,
            last_seq: seq,
            ..Tally::default()
        },
    );
    tallies.save(db)
}

impl Step {
    fn read(db: Conn<'_>) -> SqlResult<Self> {
        let sweeps = db.one("SELECT count FROM sweeps", [], |row| row.get(0))?.unwrap_or_default();
        let mut step = Self { sweeps, ..Self::default() };
        step.seqs = db.all(CLOSED, params![STEP], |row| step.add(row))?;
        step.parties.sort_unstable_by(|one, other| (&one.0, one.2).cmp(&(&other.0, other.2)));
        Ok(step)
    }

    /// Returns the row's `seq`.
    fn add(&mut self, row: Row<'_>) -> SqlResult<i64> {
        let (seq, captured): (i64, Option<i64>) = (row.get(0)?, row.get(6)?);
        for (column, side) in (1..).zip([Side::Payer, Side::Payee, Side::Wallet]) {
            self.parties.extend(row.get::<Option<String>>(column)?.map(|party| (party, side, seq)));
        }
        let shares = row.json::<Option<Vec<Share>>>(7)?.unwrap_or_default();
        let partners: BTreeSet<_> = shares.into_iter().map(|share| share.org).collect();
        self.parties.extend(partners.into_iter().map(|org| (org, Side::Partner, seq)));
        let more = Tally {
            payments: captured.is_some().into(),
            gross: captured.unwrap_or_default(),
            refunded: 0,
            first_seq: seq,
            last_seq: seq,
        };
        self.tallies.add((row.get(1)?, row.get(2)?, row.get(4)?), row.get(5)?, more);
        Ok(seq)
    }

    /// Loses, and writes nothing, if another replica has taken a step since this one was read.
    fn save(&self, db: Conn<'_>) -> SqlResult<bool> {
        let sql = "INSERT INTO sweeps VALUES (1, 1) ON CONFLICT (one) DO UPDATE SET count = $1 + 1 WHERE sweeps.count = $1";
        if db.run(sql, params![self.sweeps])? == 0 {
            return Ok(false);
        }
        db.defer("DELETE FROM unswept WHERE seq = $1", self.seqs.iter().map(|seq| params![*seq]))?;
        let parties = self.parties.iter().map(|(party, side, seq)| params![party, *side, *seq]);
        db.defer("INSERT INTO parties VALUES ($1, $2, $3)", parties)?;
        self.tallies.save(db).map(|()| true)
    }
}

pub async fn catch_up(db: &Db) -> Result<(), StoreError> {
    loop {
        let step = db.scan(Step::read).await?;
        let is_last = step.seqs.len() < STEP as usize;
        if step.seqs.is_empty() || db.write([], move |db| step.save(db)).await? && is_last {
            return Ok(());
        }
    }
}
