//! The store in SQL, for either engine.

mod payouts;
mod refunds;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use farebox_kit::{
    db::{Batcher, Conn, Db, Index, Indexed, Row, Schema, SqlError, SqlResult, StoreError},
    page::Page,
    params,
};
use farebox_wire::{SettlementId, Usd, shares};
use parking_lot::Mutex;

use crate::{
    payouts::{Payout, PayoutState},
    refunds::Refund,
    rules::{AuditRecord, Balance, Deposit, Funding, State, Token, Transfer, TransferStep},
    sheet::{OutOfRange, Sheet},
    store::{Bought, Purchase, Requested, Store},
};

/// The ledger's database.
pub const SCHEMA: Schema = Schema {
    app: "ledger",
    migrations: &[
        include_str!("../../migrations/0001_books.sql"),
        include_str!("../../migrations/0002_tokens.sql"),
        include_str!("../../migrations/0003_shares.sql"),
    ],
};

const INDEXED: Indexed = Indexed { table: "transfers", columns: &["id", "payer"] };
const MAX_FLOORS: usize = 65_536;

/// A refusal matters only while a message about it can still be on its way. The newest row stays,
/// so that no `seq` is used twice.
pub const RETIRE: &str = "DELETE FROM transfers WHERE seq IN (SELECT seq FROM transfers
    WHERE state = 'refused' AND created_ms < ?1 AND seq < (SELECT max(seq) FROM transfers) LIMIT ?2)";

pub struct Sql {
    db: Db,
    shared: Arc<Shared>,
    orders: Batcher<TransferStep, Option<State>>,
}

struct Shared {
    index: Arc<Index>,
    /// What recent orgs had available. If another replica has spent it since, the hold is refused.
    floors: Mutex<HashMap<String, Usd>>,
}

impl Sql {
    pub async fn open(db: Db) -> Result<Self, StoreError> {
        let shared =
            Arc::new(Shared { index: Index::open(&db, INDEXED).await?, floors: Mutex::default() });
        let writing = shared.clone();
        let orders = Batcher::new(&db, move |db, orders| writing.clone().execute(db, orders));
        Ok(Self { db, shared, orders })
    }
}

impl Shared {
    async fn execute(
        self: Arc<Self>,
        db: Db,
        orders: Vec<TransferStep>,
    ) -> Result<Vec<Option<State>>, StoreError> {
        let index = self.index.clone();
        let execute = move |db: Conn<'_>| {
            let ids: Vec<_> = orders.iter().map(TransferStep::id).collect();
            let known = index.find(db, ids.iter().map(|id| &id.0[..]), |row| {
                Ok((row.get(0)?, transfer(row)?))
            })?;
            let transfers =
                known.into_iter().map(|(seq, transfer)| (transfer.id, (seq, transfer))).collect();
            let stored = INDEXED.newest(db)?;
            let mut sheet = Sheet { transfers, newest: stored, ..Sheet::default() };
            sheet.balances = balances(db, sheet.parties(&orders))?;
            let by_token = orders.iter().filter(
                |order| matches!(order, TransferStep::Hold(new) if new.funding == Funding::Token),
            );
            sheet.tokens = db
                .each(
                    TOKEN,
                    &by_token.map(|order| params![order.id().0.to_vec()]).collect::<Vec<_>>(),
                    token,
                )?
                .into_iter()
                .collect();
            let states =
                orders.into_iter().map(|order| sheet.execute(order)).collect::<Result<_, _>>()?;
            save_transfers(db, &index, &sheet, stored)?;
            save_movements(db, &sheet)?;
            Ok((states, sheet.balances))
        };
        let (states, balances): (_, BTreeMap<_, _>) = db.write_hot(execute).await?;
        self.index.tend();
        let mut floors = self.floors.lock();
        if floors.len() >= MAX_FLOORS {
            floors.clear();
        }
        floors.extend(balances.into_iter().map(|(org, balance)| (org, balance.available)));
        Ok(states)
    }
}

impl From<OutOfRange> for SqlError {
    fn from(_: OutOfRange) -> Self {
        Self("a balance is out of range".into())
    }
}

/// Reads `SELECT *` by position, which costs less than by name.
fn transfer(row: Row<'_>) -> SqlResult<Transfer> {
    Ok(Transfer {
        id: SettlementId(row.get(1)?),
        state: row.get(2)?,
        payer: row.get(3)?,
        payee: row.get(4)?,
        amount: Usd::from_micros(row.get(5)?),
        listing: row.get(6)?,
        created_ms: row.get(7)?,
        funding: row.get(8)?,
        shares: row.json::<Option<_>>(9)?.unwrap_or_default(),
    })
}

const TOKEN: &str = "SELECT id, seq, org, value FROM tokens WHERE id = ? AND NOT spent";

fn token(row: Row<'_>) -> SqlResult<(SettlementId, Token)> {
    Ok((
        SettlementId(row.get(0)?),
        Token { seq: row.get(1)?, org: row.get(2)?, value: row.usd(3)? },
    ))
}

fn audit_record(row: Row<'_>) -> SqlResult<AuditRecord> {
    Ok(AuditRecord {
        kind: row.get("type")?,
        reference: row.get("ref")?,
        actor: row.get("actor")?,
        beneficiary: row.get("beneficiary")?,
        amount: Usd::from_micros(row.get("amount")?),
        created_ms: row.get("created_ms")?,
    })
}

fn balances<'a, C: FromIterator<(String, Balance)>>(
    db: Conn<'_>,
    orgs: impl IntoIterator<Item = &'a str>,
) -> SqlResult<C> {
    let orgs: Vec<_> = orgs.into_iter().map(|org| params![org]).collect();
    let read = |row: Row<'_>| {
        Ok((
            row.get(0)?,
            Balance { available: row.usd(1)?, pending: row.usd(2)?, reserved: row.usd(3)? },
        ))
    };
    Ok(db
        .each("SELECT org, available, pending, reserved FROM balances WHERE org = ?", &orgs, read)?
        .into_iter()
        .collect())
}

/// The transfers up to `stored` have rows.
fn save_transfers(db: Conn<'_>, index: &Index, sheet: &Sheet, stored: i64) -> SqlResult<()> {
    let mut changed: Vec<_> = sheet.changed.iter().map(|id| &sheet.transfers[id]).collect();
    changed.sort_unstable_by_key(|(seq, _)| *seq);
    let (old, new) = changed.split_at(changed.partition_point(|(seq, _)| *seq <= stored));
    let states: Vec<_> = old.iter().map(|(seq, t)| params![*seq, t.state]).collect();
    db.run_each("UPDATE transfers SET state = ?2 WHERE seq = ?1", &states)?;
    let rows: Vec<_> = new
        .iter()
        .map(|(seq, t)| {
            params![
                *seq,
                &t.id,
                t.state,
                &t.payer,
                &t.payee,
                t.amount,
                &t.listing,
                t.created_ms,
                t.funding,
                shares::stored(&t.shares)
            ]
        })
        .collect();
    db.run_each("INSERT INTO transfers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", &rows)?;
    new.iter().try_for_each(|(seq, t)| index.add(*seq, &[Some(&t.id.0), Some(t.payer.as_bytes())]))
}

fn save_movements(db: Conn<'_>, sheet: &Sheet) -> SqlResult<()> {
    db.run_each(
        "UPDATE tokens SET spent = TRUE WHERE seq = ?",
        &sheet.spent_tokens.iter().map(|seq| params![*seq]).collect::<Vec<_>>(),
    )?;
    let entries = sheet.movements.iter().flat_map(|(source, movement)| {
        let micros = movement.amount.micros() as i64;
        [(&movement.from, -micros), (&movement.to, micros)]
            .map(|((org, account), gain)| params![movement.cause, *source, org, *account, gain])
    });
    let sql = "INSERT INTO entries (cause, source, org, account, amount) VALUES (?, ?, ?, ?, ?)";
    db.run_each(sql, &entries.collect::<Vec<_>>())?;
    let balances: Vec<_> = sheet
        .balances
        .iter()
        .map(|(org, has)| params![org, has.available, has.pending, has.reserved])
        .collect();
    let sql = "INSERT INTO balances VALUES (?, ?, ?, ?)
        ON CONFLICT (org) DO UPDATE SET available = excluded.available, pending = excluded.pending, reserved = excluded.reserved";
    db.run_each(sql, &balances)?;
    save_audit(db, sheet.audit_records())
}

fn save_audit<'a>(db: Conn<'_>, records: impl Iterator<Item = &'a AuditRecord>) -> SqlResult<()> {
    let records = records
        .map(|r| params![&r.kind, &r.reference, &r.actor, &r.beneficiary, r.amount, r.created_ms]);
    let sql = "INSERT INTO audit (type, ref, actor, beneficiary, amount, created_ms) VALUES (?, ?, ?, ?, ?, ?)";
    db.run_each(sql, &records.collect::<Vec<_>>()).map(drop)
}

#[async_trait]
impl Store for Sql {
    async fn asset(&self, fresh: String) -> Result<String, StoreError> {
        let choose = move |db: Conn<'_>| {
            db.run("INSERT INTO identity VALUES (1, ?) ON CONFLICT DO NOTHING", params![&fresh])?;
            Ok(db.one("SELECT asset FROM identity", [], |row| row.get(0))?.unwrap_or(fresh))
        };
        self.db.write(choose).await
    }

    async fn execute(&self, order: TransferStep) -> Result<Option<State>, StoreError> {
        self.orders.call(order).await
    }

    async fn deposit(&self, deposit: Deposit) -> Result<(String, Usd), StoreError> {
        let apply = move |db: Conn<'_>| {
            let Deposit { reference, org, amount, created_ms, .. } = &deposit;
            let sql = "INSERT INTO deposits (ref, org, amount, created_ms) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING seq";
            if let Some(seq) =
                db.one(sql, params![reference, org, *amount, *created_ms], |row| row.get(0))?
            {
                let mut sheet =
                    Sheet { balances: balances(db, [org.as_str()])?, ..Sheet::default() };
                sheet.book(seq, deposit.movement())?;
                save_movements(db, &sheet)?;
            }
            let sql = "SELECT org, amount FROM deposits WHERE ref = ?";
            Ok(db
                .one(sql, params![reference], |row| Ok((row.get(0)?, row.usd(1)?)))?
                .unwrap_or_default())
        };
        self.db.write(apply).await
    }

    async fn buy_tokens(&self, purchase: Purchase) -> Result<Bought, StoreError> {
        let Purchase { org, ids, value, created_ms, max_unspent } = purchase;
        let payer = org.clone();
        let buy = move |db: Conn<'_>| {
            let unspent: Option<usize> = db.one(
                "SELECT count(*) FROM tokens WHERE org = ? AND NOT spent",
                params![&org],
                |row| row.get(0),
            )?;
            if unspent.unwrap_or_default() + ids.len() > max_unspent {
                return Ok(Bought::TooMany);
            }
            let mut sheet = Sheet { balances: balances(db, [org.as_str()])?, ..Sheet::default() };
            if !sheet.covers(&org, value, ids.len()) {
                return Ok(Bought::Unaffordable);
            }
            let rows: Vec<_> = ids.iter().map(|id| params![id, &org, value, created_ms]).collect();
            let sql = "INSERT INTO tokens (id, org, value, spent, created_ms) VALUES (?, ?, ?, FALSE, ?) RETURNING id, seq, org, value";
            db.each(sql, &rows, token)?
                .iter()
                .try_for_each(|(_, token)| sheet.book(token.seq, token.reserve()))?;
            save_movements(db, &sheet).map(|()| Bought::All)
        };
        let bought = self.db.write(buy).await;
        self.shared.floors.lock().remove(&payer);
        bought
    }

    async fn return_tokens(&self, org: String) -> Result<Vec<Token>, StoreError> {
        let give_back = move |db: Conn<'_>| {
            let tokens = db.all(
                "SELECT id, seq, org, value FROM tokens WHERE org = ? AND NOT spent",
                params![&org],
                |row| Ok(token(row)?.1),
            )?;
            let mut sheet = Sheet { balances: balances(db, [org.as_str()])?, ..Sheet::default() };
            tokens.iter().try_for_each(|token| sheet.spend(token))?;
            save_movements(db, &sheet).map(|()| tokens)
        };
        self.db.write(give_back).await
    }

    async fn refund(&self, refund: Refund, undo: bool) -> Result<bool, StoreError> {
        let index = self.shared.index.clone();
        self.db.write(move |db| refunds::apply(db, &index, &refund, undo)).await
    }

    async fn request_payout(&self, payout: Payout, max_open: u32) -> Result<Requested, StoreError> {
        self.db.write(move |db| payouts::request(db, payout, max_open)).await
    }

    async fn decide_payout(
        &self,
        id: String,
        decision: (PayoutState, String),
        actor: String,
        now_ms: i64,
    ) -> Result<Option<Payout>, StoreError> {
        self.db.write(move |db| payouts::decide(db, &id, decision, &actor, now_ms)).await
    }

    async fn payouts(
        &self,
        org: Option<String>,
        page: Page,
    ) -> Result<Vec<(i64, Payout)>, StoreError> {
        let sql = match org {
            Some(_) => {
                "SELECT * FROM payouts WHERE org = ?3 AND seq < ?1 ORDER BY seq DESC LIMIT ?2"
            }
            None => {
                "SELECT * FROM payouts INDEXED BY requested_payouts WHERE state = 'requested' AND seq < ?1 ORDER BY seq DESC LIMIT ?2"
            }
        };
        self.db.page(sql, page, org, payouts::payout).await
    }

    async fn note(&self, record: AuditRecord) -> Result<(), StoreError> {
        self.db.write(move |db| save_audit(db, [&record].into_iter())).await
    }

    async fn token(&self, id: SettlementId) -> Result<Option<Token>, StoreError> {
        Ok(self.db.one(TOKEN, params![id.0.to_vec()], token).await?.map(|(_, token)| token))
    }

    async fn funds(&self, org: &str, wanted: Usd) -> Result<Usd, StoreError> {
        let floor = self.shared.floors.lock().get(org).copied();
        match floor.filter(|floor| wanted > Usd::ZERO && *floor >= wanted) {
            Some(floor) => Ok(floor),
            None => Ok(self.balance(org).await?.available),
        }
    }

    async fn balance(&self, org: &str) -> Result<Balance, StoreError> {
        let org = org.to_owned();
        let mut found: Vec<_> = self.db.read(move |db| balances(db, [org.as_str()])).await?;
        Ok(found.pop().map(|(_, balance)| balance).unwrap_or_default())
    }

    async fn usage(&self, org: String, page: Page) -> Result<Vec<(i64, Transfer)>, StoreError> {
        self.shared.index.page((1, org), "state IN ('pending', 'posted')", page, transfer).await
    }

    async fn audit(&self, page: Page) -> Result<Vec<(i64, AuditRecord)>, StoreError> {
        let sql = "SELECT * FROM audit WHERE seq < ?1 ORDER BY seq DESC LIMIT ?2";
        self.db.page(sql, page, None, audit_record).await
    }
}
