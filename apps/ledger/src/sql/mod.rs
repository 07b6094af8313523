//! The store in SQL, for either engine.

mod overview;
mod parties;
mod payouts;
mod refunds;
mod schema;
mod sheets;
mod statements;

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Db, Row, SqlResult, StoreError},
    page::Page,
    params,
};
use farebox_wire::{SettlementId, Usd};

use self::sheets::{TOKEN, save_audit, token, transfer};
pub use self::{
    parties::{PartyQuery, Side},
    schema::SCHEMA,
    statements::index_entries,
};
use crate::{
    balance::Balance,
    payout::{Payout, PayoutState},
    rules::{AuditRecord, Deposit, State, Token, Transfer},
    sheet::Sheet,
    statement::{Entry, Place},
    store::{Bought, Overview, Purchase, Requested, Store},
};

pub struct Sql {
    db: Db,
}

impl Sql {
    pub async fn open(db: Db) -> Result<Self, StoreError> {
        db.read(sheets::take_slot).await.map(|()| Self { db })
    }
}

fn audit_record(row: Row<'_>) -> SqlResult<AuditRecord> {
    Ok(AuditRecord {
        kind: row.get("type")?,
        reference: row.get("ref")?,
        actor: row.get("actor")?,
        beneficiary: row.get("beneficiary")?,
        amount: Usd::from_micros(row.get("amount")?),
        detail: row.get("detail")?,
        created_ms: row.get("created_ms")?,
    })
}

#[async_trait]
impl Store for Sql {
    async fn asset(&self, fresh: String) -> Result<(String, i64), StoreError> {
        let choose = move |db: Conn<'_>| {
            let sql = "INSERT INTO identity (one, asset) VALUES (1, $1) ON CONFLICT DO NOTHING";
            db.run(sql, params![&fresh])?;
            let read = |row: Row<'_>| Ok((row.get(0)?, row.get(1)?));
            Ok(db.one("SELECT asset, restored_ms FROM identity", [], read)?.unwrap_or((fresh, 0)))
        };
        self.db.write([], choose).await
    }

    fn is_disk_full(&self) -> bool {
        self.db.is_disk_full()
    }

    async fn deposit(&self, deposit: Deposit) -> Result<(String, Usd), StoreError> {
        let apply = move |db: Conn<'_>| {
            let Deposit { reference, org, amount, created_ms, .. } = &deposit;
            let sql = "INSERT INTO deposits (ref, org, amount, created_ms) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING seq";
            if let Some(seq) =
                db.one(sql, params![reference, org, *amount, *created_ms], |row| row.get(0))?
            {
                let mut sheet = Sheet::of_orgs(db, [org.as_str()])?;
                sheet.book(seq, deposit.movement())?;
                return sheet.save(db).map(|()| (org.clone(), *amount));
            }
            let sql = "SELECT org, amount FROM deposits WHERE ref = $1";
            Ok(db
                .one(sql, params![reference], |row| Ok((row.get(0)?, row.usd(1)?)))?
                .unwrap_or_default())
        };
        self.db.write([], apply).await
    }

    async fn buy_tokens(&self, purchase: Purchase) -> Result<Bought, StoreError> {
        let Purchase { org, ids, value, created_ms, max_unspent } = purchase;
        let subjects = [org.clone()];
        let buy = move |db: Conn<'_>| {
            let unspent: Option<usize> = db.one(
                "SELECT count(*) FROM tokens WHERE org = $1 AND NOT spent",
                params![&org],
                |row| row.get(0),
            )?;
            if unspent.unwrap_or_default() + ids.len() > max_unspent {
                return Ok(Bought::TooMany);
            }
            let mut sheet = Sheet::of_orgs(db, [org.as_str()])?;
            if !sheet.covers(&org, value, ids.len()) {
                return Ok(Bought::Unaffordable);
            }
            let rows: Vec<_> = ids.iter().map(|id| params![id, &org, value, created_ms]).collect();
            let sql = "INSERT INTO tokens (id, org, value, spent, created_ms) VALUES ($1, $2, $3, FALSE, $4) RETURNING id, seq, org, value";
            db.each(sql, &rows, token)?
                .iter()
                .try_for_each(|(_, token)| sheet.book(token.seq, token.reserve()))?;
            sheet.save(db).map(|()| Bought::All)
        };
        self.db.write_retrying(subjects, buy).await
    }

    async fn return_tokens(&self, org: String) -> Result<Vec<Token>, StoreError> {
        let subjects = [org.clone()];
        let give_back = move |db: Conn<'_>| {
            let tokens = db.all(
                "SELECT id, seq, org, value FROM tokens WHERE org = $1 AND NOT spent",
                params![&org],
                |row| Ok(token(row)?.1),
            )?;
            let mut sheet = Sheet::of_orgs(db, [org.as_str()])?;
            tokens.iter().try_for_each(|token| sheet.spend(token))?;
            sheet.save(db).map(|()| tokens)
        };
        self.db.write_retrying(subjects, give_back).await
    }

    async fn request_payout(&self, payout: Payout, max_open: u32) -> Result<Requested, StoreError> {
        self.db
            .write_retrying([payout.org.clone()], move |db| payouts::request(db, &payout, max_open))
            .await
    }

    async fn decide_payout(
        &self,
        id: String,
        decision: (PayoutState, String),
        actor: String,
        now_ms: i64,
    ) -> Result<Option<Payout>, StoreError> {
        self.db
            .write_retrying([], move |db| payouts::decide(db, &id, &decision, &actor, now_ms))
            .await
    }

    async fn payout(&self, id: String) -> Result<Option<Payout>, StoreError> {
        self.db.one("SELECT * FROM payouts WHERE id = $1", params![id], payouts::payout).await
    }

    async fn payouts(
        &self,
        org: Option<String>,
        page: Page,
    ) -> Result<Vec<(i64, Payout)>, StoreError> {
        let rows = match org {
            Some(_) => "payouts WHERE org = $3".into(),
            None => self.db.table_by("payouts", "requested_payouts") + " WHERE state = 'requested'",
        };
        let sql = format!("SELECT * FROM {rows} AND seq < $1 ORDER BY seq DESC LIMIT $2");
        self.db.page(sql, page, org, payouts::payout).await
    }

    async fn note(&self, record: AuditRecord) -> Result<(), StoreError> {
        self.db.write([], move |db| save_audit(db, [&record].into_iter())).await
    }

    async fn token(&self, id: SettlementId) -> Result<Option<Token>, StoreError> {
        Ok(self.db.one(TOKEN, params![id.0.to_vec()], token).await?.map(|(_, token)| token))
    }

    async fn balance(&self, org: &str) -> Result<Balance, StoreError> {
        let org = org.to_owned();
        let sheet = self.db.read(move |db| Sheet::of_orgs(db, [org.as_str()])).await?;
        Ok(sheet.balances.into_values().next().unwrap_or_default())
    }

    async fn usage(
        &self,
        org: String,
        page: Page,
    ) -> Result<Vec<(i64, (Transfer, State))>, StoreError> {
        let query = PartyQuery {
            side: Side::Payer,
            columns: "settlements.seq, transfers.*",
            tables: "settlements CROSS JOIN transfers",
            condition: "transfers.seq = transfer AND transfers.payer = $3 AND state != 'voided'",
            bounds: None,
        };
        self.db.page(query.sql(), page, Some(org), |row| Ok((transfer(row, 1)?, row.get(3)?))).await
    }

    async fn close_before(&self, month_ms: i64) -> Result<(), StoreError> {
        statements::close_before(&self.db, month_ms).await
    }

    async fn balance_at(&self, org: String, at_ms: i64) -> Result<i64, StoreError> {
        self.db.scan(move |db| statements::balance_at(db, &org, at_ms)).await
    }

    async fn entries(
        &self,
        org: String,
        after: Place,
        end_ms: i64,
        limit: u32,
    ) -> Result<Vec<Entry>, StoreError> {
        self.db.scan(move |db| statements::entries(db, &org, after, end_ms, limit)).await
    }

    async fn overview(
        &self,
        operator: String,
        period_ms: Range<i64>,
    ) -> Result<Overview, StoreError> {
        self.db.scan(move |db| overview::read(db, &operator, period_ms)).await
    }

    async fn audit(
        &self,
        with_sales: bool,
        page: Page,
    ) -> Result<Vec<(i64, AuditRecord)>, StoreError> {
        let rows = match with_sales {
            true => "audit WHERE".into(),
            false => self.db.table_by("audit", "acts") + " WHERE type != 'x402.settlement' AND",
        };
        let sql = format!("SELECT * FROM {rows} seq < $1 ORDER BY seq DESC LIMIT $2");
        self.db.page(sql, page, None, audit_record).await
    }
}
