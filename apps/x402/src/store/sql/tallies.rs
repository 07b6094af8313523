//! Sums of the settlements by day. They are added in the background and before each use, so that a
//! payment's own writes do not pay for them.

use std::collections::BTreeMap;

use farebox_kit::{
    clock::day_of,
    db::{Conn, Db, Row, SqlResult, StoreError},
    params,
};
use farebox_wire::Usd;

use crate::{claim::Claim, store::Role};

const STEP: u32 = 8192;
/// A claim counts once it has closed with the money still its payee's.
const SELECT: &str = "SELECT seq, payer, payee_org, listing, created_ms, open,
    CASE WHEN payment = 'cleared' OR payment = 'owed' THEN amount END FROM settlements";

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
    version: i64,
    last: i64,
    tallies: Tallies,
    opened: Vec<i64>,
    closed: Vec<i64>,
    rows: usize,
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

    /// Returns the row's `seq`, and whether it is open.
    fn read(&mut self, row: Row<'_>) -> SqlResult<(i64, bool)> {
        let (seq, amount): (i64, Option<i64>) = (row.get(0)?, row.get(6)?);
        let more = Tally {
            payments: amount.is_some().into(),
            gross: amount.unwrap_or_default(),
            refunded: 0,
            first_seq: seq,
            last_seq: seq,
        };
        self.add((row.get(1)?, row.get(2)?, row.get(3)?), row.get(4)?, more);
        Ok((seq, row.get(5)?))
    }

    fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        let sql = "INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (org, role, day_ms, listing) DO UPDATE SET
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
        db.run_each(sql, &rows.collect::<Vec<_>>()).map(drop)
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

fn read_step(db: Conn<'_>) -> SqlResult<Step> {
    let (last, version) = db
        .one("SELECT last, version FROM tallied", [], |row| Ok((row.get(0)?, row.get(1)?)))?
        .unwrap_or_default();
    let mut step = Step { last, version, ..Step::default() };
    let sql = format!("{SELECT} WHERE seq IN (SELECT seq FROM untallied) AND NOT open");
    step.closed = db.all(&sql, [], |row| Ok(step.tallies.read(row)?.0))?;
    let new = db.all(
        &format!("{SELECT} WHERE seq > ? ORDER BY seq LIMIT {STEP}"),
        params![last],
        |row| step.tallies.read(row),
    )?;
    step.opened = new.iter().filter(|(_, open)| *open).map(|(seq, _)| *seq).collect();
    (step.last, step.rows) = (new.last().map_or(last, |(seq, _)| *seq), new.len());
    Ok(step)
}

/// Loses, and writes nothing, if another replica has taken a step since this one was read.
fn save_step(db: Conn<'_>, step: &Step) -> SqlResult<bool> {
    let sql = "INSERT INTO tallied VALUES (1, ?1, 1) ON CONFLICT (one) DO UPDATE SET last = ?1, version = ?2 + 1 WHERE tallied.version = ?2";
    if db.run(sql, params![step.last, step.version])? == 0 {
        return Ok(false);
    }
    let sets = |seqs: &[i64]| seqs.iter().map(|seq| params![*seq]).collect::<Vec<_>>();
    db.run_each("DELETE FROM untallied WHERE seq = ?", &sets(&step.closed))?;
    db.run_each("INSERT INTO untallied VALUES (?)", &sets(&step.opened))?;
    step.tallies.save(db).map(|()| true)
}

pub async fn catch_up(db: &Db) -> Result<(), StoreError> {
    loop {
        let step = db.scan(read_step).await?;
        let is_last = step.rows < STEP as usize;
        if step.tallies.0.is_empty() || db.write(move |db| save_step(db, &step)).await? && is_last {
            return Ok(());
        }
    }
}
