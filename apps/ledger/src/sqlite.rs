//! The store on SQLite.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use farebox_kit::{
    db::{Db, Index, Indexed, Schema, Sql, StoreError},
    page::Page,
};
use farebox_wire::{SettlementId, Usd};
use parking_lot::Mutex;
use rusqlite::{Connection, Row, params};

use crate::{
    rules::{Account, AuditRecord, Balance, Deposit, Movement, Order, State, Transfer},
    store::Store,
};

/// The ledger's database.
pub const SCHEMA: Schema =
    Schema { app: "ledger", migrations: &[include_str!("../migrations/0001_books.sql")] };

const INDEXED: Indexed = Indexed { table: "transfers", columns: &["id", "payer"] };
const MAX_FLOORS: usize = 65_536;

pub struct Sqlite(Db, Arc<Shared>);

struct Shared {
    index: Arc<Index>,
    /// What recent payers have at least. Only a hold lowers a balance, and each one lowers this.
    floors: Mutex<HashMap<String, Usd>>,
}

impl Sqlite {
    pub async fn open(db: Db) -> Result<Self, StoreError> {
        let index = Index::open(&db, INDEXED).await?;
        Ok(Self(db, Arc::new(Shared { index, floors: Mutex::default() })))
    }
}

/// Reads `SELECT *` by position, which costs less than by name.
fn transfer(row: &Row<'_>) -> rusqlite::Result<Transfer> {
    Ok(Transfer {
        id: SettlementId(row.get(1)?),
        state: row.get(2)?,
        payer: row.get(3)?,
        payee: row.get(4)?,
        amount: Usd::from_micros(row.get(5)?),
        listing: row.get(6)?,
        created_ms: row.get(7)?,
    })
}

fn audit_record(row: &Row<'_>) -> rusqlite::Result<AuditRecord> {
    Ok(AuditRecord {
        kind: row.get("type")?,
        reference: row.get("ref")?,
        actor: row.get("actor")?,
        beneficiary: row.get("beneficiary")?,
        amount: Usd::from_micros(row.get("amount")?),
        created_ms: row.get("created_ms")?,
    })
}

fn balance(db: &Connection, org: &str) -> rusqlite::Result<Balance> {
    let balance = db.one("SELECT available, pending FROM balances WHERE org = ?", [org], |row| {
        Ok(Balance {
            available: Usd::from_micros(row.get(0)?),
            pending: Usd::from_micros(row.get(1)?),
        })
    });
    Ok(balance?.unwrap_or_default())
}

/// The transfer's state, and its payer's new floor, which holds only once it is committed.
type Executed = (Option<State>, Option<(String, Usd)>);

fn execute(db: &Connection, shared: &Shared, order: Order) -> rusqlite::Result<Executed> {
    let (id, sql) = (order.id().0, "SELECT * FROM transfers WHERE seq = ? AND id = ?");
    let read = |seq| db.one(sql, params![seq, id], |row| Ok((seq, transfer(row)?)));
    let (seq, known) = shared.index.find(&id, read)?.unzip();
    let before = known.as_ref().map(|known| known.state);
    let funds = order.spender().map(|org| balance(db, org)).transpose()?.unwrap_or_default();
    let Some(posting) = order.decide(known, funds.available) else { return Ok((before, None)) };
    let Transfer { id, state, payer, payee, amount, listing, created_ms } = posting.transfer;
    let mut floor = None;
    let seq = match seq {
        Some(seq) => db
            .run("UPDATE transfers SET state = ? WHERE seq = ?", params![state, seq])
            .map(|_| seq)?,
        None => {
            let sql = "INSERT INTO transfers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)";
            db.run(sql, params![id.0, state, payer, payee, amount.micros(), listing, created_ms])?;
            shared.index.add(db.last_insert_rowid(), &[Some(&id.0), Some(payer.as_bytes())])?;
            shared.floors.lock().remove(&payer);
            floor = Some((
                payer,
                Usd::from_micros(funds.available.micros().saturating_sub(amount.micros())),
            ));
            db.last_insert_rowid()
        }
    };
    posting.movement.map(|movement| book(db, seq, movement)).transpose()?;
    Ok((Some(state), floor))
}

fn book(db: &Connection, source: i64, movement: Movement) -> rusqlite::Result<()> {
    let micros =
        i64::try_from(movement.amount.micros()).map_err(|_| rusqlite::Error::InvalidQuery)?;
    let ((from, debited), (to, credited)) = (&movement.from, &movement.to);
    let sql = "INSERT OR FAIL INTO entries VALUES (NULL, ?1, ?2, ?3, ?4, -?7), (NULL, ?1, ?2, ?5, ?6, ?7)";
    db.run(sql, params![movement.cause, source, from, debited, to, credited, micros])?;
    // What `org` gains on one of its accounts.
    let gain = |org: &String, account| {
        micros
            * (i64::from((org, account) == (to, *credited))
                - i64::from((org, account) == (from, *debited)))
    };
    for org in [Some(from).filter(|from| *from != to && *debited != Account::Outside), Some(to)]
        .into_iter()
        .flatten()
    {
        let changes = (org, gain(org, Account::Available), gain(org, Account::Pending));
        let sql =
            "UPDATE balances SET available = available + ?2, pending = pending + ?3 WHERE org = ?1";
        if db.run(sql, changes)? == 0 {
            db.run("INSERT INTO balances (org, available, pending) VALUES (?, ?, ?)", changes)?;
        }
    }
    if let Some(AuditRecord { kind, reference, actor, beneficiary, amount, created_ms }) =
        movement.audit
    {
        let sql = "INSERT INTO audit (type, ref, actor, beneficiary, amount, created_ms) VALUES (?, ?, ?, ?, ?, ?)";
        db.run(sql, params![kind, reference, actor, beneficiary, amount.micros(), created_ms])?;
    }
    Ok(())
}

#[async_trait]
impl Store for Sqlite {
    async fn asset(&self, fresh: String) -> Result<String, StoreError> {
        let choose = move |db: &Connection| {
            db.run("INSERT INTO identity VALUES (1, ?) ON CONFLICT DO NOTHING", [fresh])?;
            db.query_row("SELECT asset FROM identity", [], |row| row.get(0))
        };
        self.0.write(choose).await
    }

    async fn execute(&self, order: Order) -> Result<Option<State>, StoreError> {
        let (writing, shared) = (self.1.clone(), self.1.clone());
        let committed = move |(state, floor): Executed| {
            let mut floors = shared.floors.lock();
            if floors.len() >= MAX_FLOORS {
                floors.clear();
            }
            floors.extend(floor);
            state
        };
        let state = self.0.write_hot(move |db| execute(db, &writing, order), committed).await;
        self.1.index.tend();
        state
    }

    async fn deposit(&self, deposit: Deposit) -> Result<(String, Usd), StoreError> {
        let apply = move |db: &Connection| {
            let Deposit { reference, org, amount, created_ms, .. } = &deposit;
            let sql = "INSERT INTO deposits (ref, org, amount, created_ms) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
            if db.run(sql, params![reference, org, amount.micros(), created_ms])? == 1 {
                book(db, db.last_insert_rowid(), deposit.movement())?;
            }
            let sql = "SELECT org, amount FROM deposits WHERE ref = ?";
            db.query_row(sql, [reference], |row| Ok((row.get(0)?, Usd::from_micros(row.get(1)?))))
        };
        self.0.write(apply).await
    }

    async fn funds(&self, org: &str, wanted: Usd) -> Result<Usd, StoreError> {
        let floor = self
            .1
            .floors
            .lock()
            .get(org)
            .copied()
            .filter(|floor| wanted > Usd::ZERO && *floor >= wanted);
        floor.map_or_else(|| Ok(self.0.read(|db| balance(db, org))?.available), Ok)
    }

    async fn balance(&self, org: &str) -> Result<Balance, StoreError> {
        self.0.read(|db| balance(db, org))
    }

    async fn usage(&self, org: String, page: Page) -> Result<Vec<(i64, Transfer)>, StoreError> {
        let sql = "SELECT * FROM transfers WHERE seq = ? AND payer = ? AND state IN ('pending', 'posted')";
        self.1.index.page((1, org), sql, page, transfer).await
    }

    async fn audit(&self, page: Page) -> Result<Vec<(i64, AuditRecord)>, StoreError> {
        self.0
            .page(
                "SELECT * FROM audit WHERE seq < ?1 ORDER BY seq DESC LIMIT ?2",
                page,
                None,
                audit_record,
            )
            .await
    }
}
