//! The store on SQLite.

use async_trait::async_trait;
use farebox_kit::{
    db::{Db, Schema, Sql, StoreError},
    page::Page,
};
use farebox_wire::{SettlementId, Usd};
use rusqlite::{Connection, Row, params};

use crate::{
    rules::{Account, AuditRecord, Balance, Deposit, Movement, Order, State, Transfer},
    store::Store,
};

/// The ledger's database.
pub const SCHEMA: Schema =
    Schema { app: "ledger", migrations: &[include_str!("../migrations/0001_books.sql")] };

pub struct Sqlite(pub Db);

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

fn execute(db: &Connection, order: Order) -> rusqlite::Result<Option<State>> {
    let sql = "SELECT * FROM transfers WHERE id = ?";
    let (seq, known) =
        db.one(sql, [order.id().0], |row| Ok((row.get::<_, i64>(0)?, transfer(row)?)))?.unzip();
    let before = known.as_ref().map(|known| known.state);
    let funds = order.spender().map(|org| balance(db, org)).transpose()?.unwrap_or_default();
    let Some(posting) = order.decide(known, funds.available) else { return Ok(before) };
    let Transfer { id, state, payer, payee, amount, listing, created_ms } = posting.transfer;
    match seq {
        Some(seq) => db.run("UPDATE transfers SET state = ? WHERE seq = ?", params![state, seq])?,
        None => db.run(
            "INSERT INTO transfers (id, state, payer, payee, amount, listing, created_ms) VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![id.0, state, payer, payee, amount.micros(), listing, created_ms],
        )?,
    };
    if let Some(movement) = posting.movement {
        book(db, seq.unwrap_or(db.last_insert_rowid()), movement)?;
    }
    Ok(Some(state))
}

fn book(db: &Connection, source: i64, movement: Movement) -> rusqlite::Result<()> {
    let micros =
        i64::try_from(movement.amount.micros()).map_err(|_| rusqlite::Error::InvalidQuery)?;
    for ((org, account), change) in [(movement.from, -micros), (movement.to, micros)] {
        let sql =
            "INSERT INTO entries (cause, source, org, account, amount) VALUES (?, ?, ?, ?, ?)";
        db.run(sql, params![movement.cause, source, org, account, change])?;
        let changes = match account {
            Account::Available => (org, change, 0),
            Account::Pending => (org, 0, change),
            Account::Outside => continue,
        };
        let sql =
            "UPDATE balances SET available = available + ?2, pending = pending + ?3 WHERE org = ?1";
        if db.run(sql, (&changes.0, changes.1, changes.2))? == 0 {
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
        self.0.write(move |db| execute(db, order)).await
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

    async fn balance(&self, org: &str) -> Result<Balance, StoreError> {
        self.0.read(|db| balance(db, org))
    }

    async fn usage(&self, org: String, page: Page) -> Result<Vec<(i64, Transfer)>, StoreError> {
        let sql = "SELECT * FROM transfers WHERE payer = ?3 AND seq < ?1 AND state IN ('pending', 'posted')
                   ORDER BY seq DESC LIMIT ?2";
        self.0.page(sql, page, Some(org), transfer).await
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
