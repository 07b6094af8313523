//! The store in SQL, for either engine.

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Db, Row, Schema, SqlResult, StoreError},
    migration,
    page::Page,
    params,
};

use crate::{
    call::{Call, Exposure, Prices, Usage},
    store::{Admit, Begun, Hold, Store},
};

pub const SCHEMA: Schema = Schema::new(
    "metering",
    &[
        migration!("0001_meters.sql"),
        migration!("0002_paying_keys.sql"),
        migration!("0003_caches_and_floors.sql"),
    ],
);

const CREDITS: &str = "SELECT credits FROM accounts WHERE account = $1";
const ADMITTED: &str = "SELECT * FROM calls WHERE admitted_by = $1 OR paying_key = $1";

/// The subject of writes that read or change what all accounts owe together.
const DEBTS: &str = "debts";
/// How many of an account's debts are looked at together. It passes the default floor in millionths.
const MAX_DEBTS: u32 = 2048;

pub struct Sql(pub Db);

fn call(row: Row<'_>) -> SqlResult<Call> {
    Ok(Call {
        id: row.get("id")?,
        account: row.get("account")?,
        listing: row.get("listing")?,
        model: row.get("model")?,
        state: row.get("state")?,
        prices: Prices {
            input: row.usd("input_price")?,
            cached: row.usd("cached_price")?,
            cache_write: row.usd("cache_write_price")?,
            output: row.usd("output_price")?,
        },
        usage: Usage {
            input_tokens: row.get("input_tokens")?,
            cached_tokens: row.get("cached_tokens")?,
            cache_write_tokens: row.get("cache_write_tokens")?,
            output_tokens: row.get("output_tokens")?,
            estimated: row.get("estimated")?,
        },
        exposure: row.usd("exposure")?,
        admitted_by: row.get("admitted_by")?,
        paying_key: row.get("paying_key")?,
        settlement: row.get("settlement")?,
        paid_with: row.get("paid_with")?,
        run: row.get("run")?,
        deadline_ms: row.get("deadline_ms")?,
        created_ms: row.get("created_ms")?,
    })
}

fn hold(row: Row<'_>) -> SqlResult<Hold> {
    Ok(Hold {
        id: row.get(0)?,
        account: row.get(1)?,
        credits: row.get(2)?,
        run: row.get(3)?,
        deadline_ms: row.get(4)?,
    })
}

/// Notes that an account has paid for something, which may be `credits`.
fn paid(db: Conn<'_>, account: &str, credits: u32) -> SqlResult<()> {
    let sql = "INSERT INTO accounts VALUES ($1, $2, 0) ON CONFLICT (account) DO UPDATE SET credits = accounts.credits + excluded.credits";
    db.run(sql, params![account, credits])?;
    db.run(
        "UPDATE calls SET newcomer = FALSE WHERE account = $1 AND state != 'settled' AND newcomer",
        params![account],
    )
    .map(drop)
}

/// `calls` names the table.
fn exposure(db: Conn<'_>, calls: &str, account: &str, since_ms: i64) -> SqlResult<Exposure> {
    let sql = "SELECT count(*) FILTER (WHERE state = 'running'), CAST(coalesce(sum(exposure), 0) AS BIGINT)
        FROM calls WHERE account = $1 AND state != 'settled'";
    let (running, owed) =
        db.one(sql, params![account], |row| Ok((row.get(0)?, row.usd(1)?)))?.unwrap_or_default();
    let sql = format!("SELECT CAST(coalesce(sum(exposure), 0) AS BIGINT), CAST(coalesce(sum(exposure) FILTER (WHERE newcomer), 0) AS BIGINT)
        FROM {calls} WHERE state != 'settled' AND created_ms > $1");
    let (all, newcomers) =
        db.one(&sql, params![since_ms], |row| Ok((row.usd(0)?, row.usd(1)?)))?.unwrap_or_default();
    let is_new = db.one(CREDITS, params![account], |_| Ok(()))?.is_none();
    Ok(Exposure { running, account: owed, all, newcomers: is_new.then_some(newcomers) })
}

fn begin(db: Conn<'_>, calls: &str, new: &Call, since_ms: i64, admit: Admit) -> SqlResult<Begun> {
    for name in new.admitted_by.iter().chain(&new.paying_key) {
        if let Some(earlier) = db.one(ADMITTED, params![name], call)? {
            return Ok(Begun::Earlier(earlier.into()));
        }
    }
    let exposure = exposure(db, calls, &new.account, since_ms)?;
    if let Err(refusal) = admit(exposure) {
        return Ok(Begun::Refused(refusal));
    }
    let sql = "INSERT INTO calls (id, account, listing, model, state, input_price, output_price, input_tokens, output_tokens,
        estimated, cost, exposure, admitted_by, run, deadline_ms, created_ms, newcomer, paying_key, cached_price, cache_write_price)
        VALUES ($1, $2, $3, $4, 'running', $5, $6, 0, 0, TRUE, 0, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
    let Call { id, account, listing, model, prices, admitted_by, run, .. } = new;
    let values = params![
        id,
        account,
        listing,
        model,
        prices.input,
        prices.output,
        new.exposure,
        admitted_by.as_ref(),
        run,
        new.deadline_ms,
        new.created_ms,
        exposure.newcomers.is_some(),
        new.paying_key.as_ref(),
        prices.cached,
        prices.cache_write
    ];
    db.run(sql, values).map(|_| Begun::Call)
}

#[async_trait]
impl Store for Sql {
    async fn credits(&self, account: &str) -> Result<i64, StoreError> {
        Ok(self
            .0
            .one(CREDITS, params![account.to_owned()], |row| row.get(0))
            .await?
            .unwrap_or_default())
    }

    async fn grant(
        &self,
        settlement: String,
        account: String,
        credits: u32,
        now_ms: i64,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO grants (settlement, account, credits, created_ms) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let subjects = [account.clone(), DEBTS.into()];
        let grant = move |db: Conn<'_>| match db
            .run(sql, params![settlement, &account, credits, now_ms])?
        {
            0 => Ok(()),
            _ => paid(db, &account, credits),
        };
        self.0.write(subjects, grant).await
    }

    async fn granted(&self, settlement: &str) -> Result<Option<(String, u32)>, StoreError> {
        let sql = "SELECT account, credits FROM grants WHERE settlement = $1";
        self.0.one(sql, params![settlement.to_owned()], |row| Ok((row.get(0)?, row.get(1)?))).await
    }

    async fn hold(&self, hold: Hold) -> Result<(bool, i64), StoreError> {
        let subjects = [hold.account.clone()];
        let take = move |db: Conn<'_>| {
            let Hold { id, account, credits, run, deadline_ms } = hold;
            let has: i64 =
                db.one(CREDITS, params![&account], |row| row.get(0))?.unwrap_or_default();
            if has < credits {
                return Ok((false, has));
            }
            db.run(
                "UPDATE accounts SET credits = credits - $1 WHERE account = $2",
                params![credits, &account],
            )?;
            db.run(
                "INSERT INTO holds VALUES ($1, $2, $3, $4, $5)",
                params![id, account, credits, run, deadline_ms],
            )?;
            Ok((true, has - credits))
        };
        self.0.write(subjects, take).await
    }

    async fn release(&self, hold: Hold, returned: i64) -> Result<(), StoreError> {
        let release = move |db: Conn<'_>| {
            if db.run("DELETE FROM holds WHERE id = $1", params![hold.id])? == 1 {
                let sql = "UPDATE accounts SET credits = credits + $1, spent = spent + $2 WHERE account = $3";
                db.run(sql, params![returned, hold.credits - returned, hold.account])?;
            }
            Ok(())
        };
        self.0.write([], release).await
    }

    async fn begin(&self, call: Call, since_ms: i64, admit: Admit) -> Result<Begun, StoreError> {
        let calls = self.0.table_by("calls", "exposed");
        self.0.write([DEBTS.into()], move |db| begin(db, &calls, &call, since_ms, admit)).await
    }

    async fn admitted_by(&self, key: &str) -> Result<Option<Call>, StoreError> {
        self.0.one(ADMITTED, params![key.to_owned()], call).await
    }

    async fn update(&self, call: Call) -> Result<(), StoreError> {
        let sql = "UPDATE calls SET state = $1, input_tokens = $2, output_tokens = $3, estimated = $4, cost = $5, exposure = $6,
            cached_tokens = $8, cache_write_tokens = $9
            WHERE id = $7 AND state = 'running'";
        let Usage { input_tokens, cached_tokens, cache_write_tokens, output_tokens, estimated } =
            call.usage;
        let values = params![
            call.state,
            input_tokens,
            output_tokens,
            estimated,
            call.cost(),
            call.exposure,
            call.id,
            cached_tokens,
            cache_write_tokens
        ];
        self.0.write([], move |db| db.run(sql, values).map(drop)).await
    }

    async fn cancel(&self, id: String) -> Result<(), StoreError> {
        self.0
            .write([], move |db| {
                db.run("DELETE FROM calls WHERE id = $1 AND state = 'running'", params![id])
                    .map(drop)
            })
            .await
    }

    async fn debts(&self, account: &str) -> Result<Vec<Call>, StoreError> {
        let (calls, account) = (self.0.table_by("calls", "unsettled"), account.to_owned());
        let sql = format!(
            "SELECT * FROM {calls} WHERE account = $1 AND state != 'settled' AND state != 'running' ORDER BY seq LIMIT $2"
        );
        self.0.read(move |db| db.all(&sql, params![&account, MAX_DEBTS], call)).await
    }

    async fn join(&self, ids: Vec<String>) -> Result<(), StoreError> {
        let join = move |db: Conn<'_>| {
            let alone =
                "SELECT 1 FROM calls WHERE id = $1 AND paid_with IS NULL AND state != 'settled'";
            let each: Vec<_> = ids.iter().map(|id| params![id]).collect();
            if db.each(alone, &each, |_| Ok(()))?.len() < ids.len() {
                return Ok(());
            }
            let sql = "UPDATE calls SET paid_with = $2 WHERE id = $1";
            db.defer(sql, ids.iter().map(|id| params![id, ids.first()]))
        };
        self.0.write([DEBTS.into()], join).await
    }

    async fn clear(
        &self,
        id: String,
        with_others: bool,
        settlement: String,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE calls SET state = 'settled', settlement = $1, newcomer = FALSE
            WHERE id = $2 AND state IN ('pending', 'failed') RETURNING account";
        let others = match with_others {
            true => "UPDATE calls SET state = 'settled', newcomer = FALSE WHERE paid_with = $1",
            false => "UPDATE calls SET paid_with = NULL WHERE paid_with = $1",
        };
        let clear = move |db: Conn<'_>| {
            let account: Option<String> =
                db.one(sql, params![settlement, &id], |row| row.get(0))?;
            let Some(account) = account else { return Ok(()) };
            db.run(others, params![&id])?;
            paid(db, &account, 0)
        };
        self.0.write([DEBTS.into()], clear).await
    }

    async fn fail(&self, id: String) -> Result<(), StoreError> {
        let sql = "UPDATE calls SET state = 'failed' WHERE id = $1 AND state = 'pending'";
        self.0.write([], move |db| db.run(sql, params![id]).map(drop)).await
    }

    async fn cleared_by(&self, settlement: &str) -> Result<Option<Call>, StoreError> {
        self.0
            .one("SELECT * FROM calls WHERE settlement = $1", params![settlement.to_owned()], call)
            .await
    }

    async fn calls(&self, account: String, page: Page) -> Result<Vec<(i64, Call)>, StoreError> {
        let sql = "SELECT * FROM calls WHERE account = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
        self.0.page(sql, page, Some(account), call).await
    }

    async fn in_flight(&self) -> Result<(Vec<Hold>, Vec<Call>), StoreError> {
        let read = |db: Conn<'_>| {
            Ok((
                db.all("SELECT * FROM holds", [], hold)?,
                db.all("SELECT * FROM calls WHERE state = 'running'", [], call)?,
            ))
        };
        self.0.scan(read).await
    }
}
