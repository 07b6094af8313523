//! Fills a sheet, and writes it back.
//!
//! It takes no lock to read. Each write is a difference that fails if it no longer holds, and they go
//! in a fixed order: transfers, tokens, balances by org and slot, and then entries.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicI64, Ordering},
};

use farebox_kit::{
    db::{Conn, Row, SqlError, SqlResult},
    params,
};
use farebox_wire::{SettlementId, Usd, shares};

use crate::{
    balance::{OutOfRange, SlotChange},
    rules::{AuditRecord, Funding, Token, Transfer},
    sheet::Sheet,
};

/// The slot that this process adds to on PostgreSQL.
static REPLICA_SLOT: AtomicI64 = AtomicI64::new(0);

pub const TOKEN: &str = "SELECT id, seq, org, value FROM tokens WHERE id = $1 AND NOT spent";

const CHANGE_SLOT: &str = "INSERT INTO balance_slots AS has VALUES ($1, $2, $3, $4, $5) ON CONFLICT (org, slot) DO UPDATE SET
    available = CASE WHEN has.available >= $6 THEN has.available - $6 + $3 END,
    pending = CASE WHEN has.pending >= $7 THEN has.pending - $7 + $4 END,
    reserved = CASE WHEN has.reserved >= $8 THEN has.reserved - $8 + $5 END";

/// The statement that adds a movement's two entries, given an engine's words for the later of two
/// times, and for now. One on `available` is dated, and never in a month that has been closed.
#[rustfmt::skip]
macro_rules! add_entries {
    ($later:literal, $now:literal) => {
        concat!(
            "INSERT INTO entries (cause, source, org, account, amount, at_ms) VALUES
            ($1, $2, $3, $4, -$7, CASE WHEN $4 = 'available' THEN ", add_entries!(@date $later, $now), " END),
            ($1, $2, $5, $6, $7, CASE WHEN $6 = 'available' THEN ", add_entries!(@date $later, $now), " END)"
        )
    };
    (@date $later:literal, $now:literal) => {
        concat!($later, "(", $now, ", coalesce((SELECT closed_ms FROM identity), 0))")
    };
}

/// Rows are read at different instants, so a balance may just have changed.
impl From<OutOfRange> for SqlError {
    fn from(_: OutOfRange) -> Self {
        Self::Conflict("a balance is out of range".into())
    }
}

/// Replicas take the slots in turn as they start. Two with the same one only queue for each other's
/// commits.
pub fn take_slot(db: Conn<'_>) -> SqlResult<()> {
    if let Conn::Postgres(_) = db {
        let slot = db.one("SELECT nextval('replica_slots')", [], |row| row.get(0))?;
        REPLICA_SLOT.store(slot.unwrap_or_default(), Ordering::Relaxed);
    }
    Ok(())
}

pub fn token(row: Row<'_>) -> SqlResult<(SettlementId, Token)> {
    Ok((
        SettlementId(row.get(0)?),
        Token { seq: row.get(1)?, org: row.get(2)?, value: row.usd(3)? },
    ))
}

/// Reads `transfers.*`, which starts at the column `first`.
pub fn transfer(row: Row<'_>, first: usize) -> SqlResult<Transfer> {
    Ok(Transfer {
        id: SettlementId(row.get(first + 1)?),
        payer: row.get(first + 3)?,
        payee: row.get(first + 4)?,
        amount: Usd::from_micros(row.get(first + 5)?),
        listing: row.get(first + 6)?,
        created_ms: row.get(first + 7)?,
        funding: row.get(first + 8)?,
        shares: row.json::<Option<_>>(first + 9)?.unwrap_or_default(),
    })
}

impl Sheet {
    /// A sheet with the balances of `orgs`.
    pub fn of_orgs<'a>(db: Conn<'_>, orgs: impl IntoIterator<Item = &'a str>) -> SqlResult<Self> {
        let sql =
            "SELECT org, slot, available, pending, reserved FROM balance_slots WHERE org = $1";
        let read =
            |row: Row<'_>| Ok((row.get(0)?, row.get(1)?, [row.get(2)?, row.get(3)?, row.get(4)?]));
        let (orgs, mut sheet) = (BTreeSet::from_iter(orgs), Self::default());
        for (org, slot, amounts) in
            db.ask(sql, orgs.into_iter().map(|org| params![org]), read)?.rows()?
        {
            sheet.balances.entry(org).or_default().add_slot(slot, amounts);
        }
        Ok(sheet)
    }

    /// A sheet with all that [`Sheet::bring`] needs for `transfers`, and the balances of `others`.
    pub fn of_transfers(db: Conn<'_>, transfers: &[&Transfer], others: &[&str]) -> SqlResult<Self> {
        let by_token = transfers.iter().filter(|transfer| transfer.funding == Funding::Token);
        let tokens = db.ask(TOKEN, by_token.map(|transfer| params![&transfer.id]), token)?;
        let seqs = db.ask_seqs("transfers", transfers.len())?;
        let orgs = transfers.iter().flat_map(|transfer| {
            transfer.parts().map(|(org, _)| org.as_str()).chain([transfer.payer.as_str()])
        });
        let sheet = Self::of_orgs(db, orgs.chain(others.iter().copied()))?;
        let tokens = tokens.rows()?.into_iter().collect();
        Ok(Self { tokens, free_seqs: seqs.rows()?.into_iter(), ..sheet })
    }

    /// A transfer has no guard of its own, so first write the claim that it belongs to.
    pub fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        self.save_in(
            db,
            if let Conn::Postgres(_) = db { REPLICA_SLOT.load(Ordering::Relaxed) } else { 0 },
        )
    }

    pub(crate) fn save_in(&self, db: Conn<'_>, own_slot: i64) -> SqlResult<()> {
        self.save_transfers(db)?;
        let sql = "UPDATE tokens SET spent = CASE WHEN NOT spent THEN TRUE END WHERE seq = $1";
        db.defer(
            sql,
            BTreeSet::from_iter(&self.spent_tokens).into_iter().map(|seq| params![*seq]),
        )?;

        let slots = self.balances.iter().flat_map(|(org, balance)| {
            balance.changes(own_slot).into_iter().map(move |(slot, SlotChange { take, give })| {
                params![org, slot, give[0], give[1], give[2], take[0], take[1], take[2]]
            })
        });
        db.defer(CHANGE_SLOT, slots)?;

        // Numbered while their balances are locked, so that in `seq` order none overdraws.
        let sql = match db {
            Conn::Sqlite(_) => add_entries!("max", "CAST(unixepoch('subsec') * 1000 AS INTEGER)"),
            Conn::Postgres(_) => add_entries!(
                "greatest",
                "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)"
            ),
        };
        let entries = self.movements.iter().map(|(source, it)| {
            params![it.cause, *source, &it.from.0, it.from.1, &it.to.0, it.to.1, it.amount]
        });
        db.defer(sql, entries)?;
        save_audit(db, self.movements.iter().filter_map(|(_, movement)| movement.audit.as_ref()))
    }

    fn save_transfers(&self, db: Conn<'_>) -> SqlResult<()> {
        let old = self.states.iter().filter(|(seq, _)| !self.new_transfers.contains_key(seq));
        let sql = "UPDATE transfers SET state = $2 WHERE seq = $1";
        db.defer(sql, old.map(|(seq, state)| params![*seq, *state]))?;
        #[rustfmt::skip]
        let new = self.new_transfers.iter().map(|(seq, it)| params![
            *seq, &it.id, self.states.get(seq).copied(), &it.payer, &it.payee, it.amount,
            &it.listing, it.created_ms, it.funding, shares::stored(&it.shares),
        ]);
        db.defer("INSERT INTO transfers VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)", new)
    }
}

pub fn save_audit<'a>(
    db: Conn<'_>,
    records: impl Iterator<Item = &'a AuditRecord>,
) -> SqlResult<()> {
    let records = records.map(|r| {
        params![
            &r.kind,
            &r.reference,
            &r.actor,
            &r.beneficiary,
            r.amount,
            r.created_ms,
            r.detail.as_ref()
        ]
    });
    let sql = "INSERT INTO audit (type, ref, actor, beneficiary, amount, created_ms, detail) VALUES ($1, $2, $3, $4, $5, $6, $7)";
    db.defer(sql, records)
}

#[cfg(test)]
mod tests {
    use farebox_kit::db::Db;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{
        rules::{Account, State},
        sheet::Booked,
    };

    const ORGS: [&str; 3] = ["a", "b", "c"];

    /// The first three bring money from outside.
    fn numbered(n: u8) -> Transfer {
        let [payer, payee] = [n / 10, n % 3].map(|org| ORGS[usize::from(org)].to_owned());
        Transfer {
            id: SettlementId([n; 32]),
            payer,
            payee,
            amount: Usd::from_micros(u64::from(n % 10) + 5),
            listing: "l".into(),
            created_ms: 0,
            funding: if n < 3 { Funding::Outside } else { Funding::Balance },
            shares: Vec::new(),
        }
    }

    /// Takes some of a replica's transfers a step further, as the sheet that it has just read allows.
    fn work(db: &Db, rng: &mut StdRng, replica: u8, booked: &mut [Option<Booked>]) -> Sheet {
        let transfers: Vec<_> = (replica..30).step_by(2).map(numbered).collect();
        let of_all = |db: Conn<'_>| Sheet::of_transfers(db, &Vec::from_iter(&transfers), &[]);
        let mut sheet = db.read_here(of_all).unwrap();
        sheet.free_seqs =
            (0..8).map(|_| rng.random_range(1..i64::MAX)).collect::<Vec<_>>().into_iter();
        for _ in 0..4 {
            let transfer = &transfers[rng.random_range(0..transfers.len())];
            let known = &mut booked[usize::from(transfer.id.0[0])];
            let state = [State::Pending, State::Posted, State::Voided][rng.random_range(0..3)];
            if known.is_none_or(|known| known.state == State::Pending) {
                *known = sheet.bring(transfer, *known, state).ok();
            }
        }
        sheet
    }

    #[tokio::test]
    async fn replicas_that_save_stale_sheets_lose_no_money_and_never_overdraw() {
        let mut conflicts = 0;
        for seed in 0..60 {
            let (mut rng, db) =
                (StdRng::seed_from_u64(seed), Db::in_memory(crate::SCHEMA).unwrap());
            let mut booked = [None; 30];
            for _ in 0..20 {
                let read_together = [0, 1].map(|replica| {
                    let mut after = booked;
                    (replica, work(&db, &mut rng, replica, &mut after), after)
                });
                for (replica, sheet, after) in read_together {
                    match db.write([], move |db| sheet.save_in(db, replica.into())).await {
                        Ok(()) => {
                            (usize::from(replica)..30).step_by(2).for_each(|n| booked[n] = after[n])
                        }
                        Err(_) => conflicts += 1,
                    }
                }
            }
            let sheet = db.read_here(|db| Sheet::of_orgs(db, ORGS)).unwrap();
            for org in ORGS {
                let sum = |state, is_side: &dyn Fn(&Transfer) -> bool| -> u64 {
                    let stands =
                        |n: &u8| booked[usize::from(*n)].is_some_and(|it| it.state == state);
                    (0..30)
                        .filter(stands)
                        .map(numbered)
                        .filter(is_side)
                        .map(|it| it.amount.micros())
                        .sum()
                };
                let pays = |it: &Transfer| it.payer == org && it.funding == Funding::Balance;
                let is_paid = |it: &Transfer| it.payee == org;
                let spent = sum(State::Pending, &pays) + sum(State::Posted, &pays);
                let has = sheet.balances.get(org).cloned().unwrap_or_default();
                assert_eq!(
                    [Account::Available, Account::Pending].map(|account| has.of(account).micros()),
                    [sum(State::Posted, &is_paid) - spent, sum(State::Pending, &is_paid)],
                    "seed {seed}"
                );
            }
            let sql = "SELECT 1 FROM (SELECT account, sum(amount) OVER (PARTITION BY org, account ORDER BY seq) AS has
                FROM entries) WHERE account != 'outside' AND has < 0";
            assert_eq!(db.one(sql, [], |_| Ok(())).await.unwrap(), None, "seed {seed}");
        }
        assert!(conflicts > 0);
    }
}
