//! Reads for receipts, statements and sums.

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{
    clock::day_of,
    db::{Conn, Db, Row, SqlResult, StoreError},
    page::Page,
    params,
};
use farebox_ledger::money::{PartyQuery, Side};
use farebox_wire::{SettlementId, shares::Share};

use super::{
    Sql,
    rows::{claim, numbered},
    sweep,
};
use crate::{
    claim::Claim,
    store::{Filter, Party, Role, Statements, Status, Sums},
};

/// A relayer puts fewer payments than this in one transaction.
const MAX_IN_TRANSACTION: u32 = 200;
const OF_ORG: &str = "FROM tallies WHERE org = $1 AND role = $2 AND day_ms >= $3 AND day_ms < $4";
/// The condition of the index `returned`, which holds the few payments that are not plainly settled.
const RETURNED: &str = "(payment = 'voided' OR payment = 'owed' OR refunded > 0)";

fn is_returned(status: Option<Status>) -> bool {
    status.is_some_and(|status| status != Status::Settled)
}

fn condition(status: Option<Status>) -> &'static str {
    match status {
        None => "TRUE",
        Some(Status::Settled) => "payment != 'voided' AND payment != 'owed' AND refunded = 0",
        Some(Status::Voided) => "payment = 'voided' AND delivery = 'failed'",
        Some(Status::Refunded) => {
            "(payment = 'voided' AND delivery != 'failed') OR refunded = captured"
        }
        Some(Status::PartlyRefunded) => "refunded > 0 AND refunded < captured",
        Some(Status::Owed) => "payment = 'owed' AND refunded = 0",
    }
}

/// A statement for a page of the claims that match. After the page's three parameters come the
/// period, the listing, and the start of the period's first day.
fn matching(db: &Db, side: Side, filter: &Filter) -> String {
    let condition = format!(
        "created_ms >= $4 AND created_ms < $5 AND listing = coalesce($6, listing) AND ({})",
        condition(filter.status)
    );
    if side != Side::Partner && is_returned(filter.status) {
        return format!(
            "SELECT * FROM {} WHERE {RETURNED} AND {} = $3 AND {condition} AND seq < $1 ORDER BY seq DESC LIMIT $2",
            db.table_by("settlements", "returned"),
            side.column(),
        );
    }
    // The tallies know which of an org's rows each day and listing lies between.
    let tallies = format!(
        "FROM tallies WHERE org = $3 AND tallies.role = '{}' AND day_ms >= $7 AND day_ms < $5
        AND tallies.listing IN ('', coalesce($6, tallies.listing))",
        side.as_str()
    );
    let bounds = format!(
        "parties.seq >= (SELECT min(first_seq) {tallies})
        AND parties.seq < (SELECT CASE WHEN max(last_seq) < $1 THEN max(last_seq) + 1 ELSE $1 END {tallies})"
    );
    let bounds = Some(bounds.as_str())
        .filter(|_| filter.is_narrow() && matches!(side, Side::Payer | Side::Payee));
    PartyQuery {
        side,
        columns: "settlements.*",
        tables: "settlements",
        condition: &condition,
        bounds,
    }
    .sql()
}

fn side_of(party: &Party) -> (Side, String) {
    match party.clone() {
        Party::Org(org, Role::Payer) => (Side::Payer, org),
        Party::Org(org, Role::Payee) => (Side::Payee, org),
        Party::Wallet(address) => (Side::Wallet, address),
        Party::Partner(org) => (Side::Partner, org),
    }
}

fn sums(row: Row<'_>) -> SqlResult<Sums> {
    Ok(Sums { payments: row.get(1)?, gross: row.usd(2)?, refunded: row.usd(3)? })
}

#[async_trait]
impl Statements for Sql {
    async fn settled(&self, filter: Filter, page: Page) -> Result<Vec<(i64, Claim)>, StoreError> {
        let (side, party) = side_of(&filter.party);
        if side == Side::Partner && page.before == i64::MAX {
            self.sweep().await?;
        }
        let (sql, Range { start, end }) = (matching(&self.db, side, &filter), filter.created_ms);
        let values =
            params![page.before, page.rows(), party, start, end, filter.listing, day_of(start)];
        self.db.scan(move |db| db.all(&sql, values, numbered)).await
    }

    async fn sum(&self, filter: Filter) -> Result<Sums, StoreError> {
        self.sweep().await?;
        let ((side, party), Range { start, end }) = (side_of(&filter.party), filter.created_ms);
        let (rows, values) = if side != Side::Partner && is_returned(filter.status) {
            let table = self.db.table_by("settlements", "returned");
            let rows = format!("{table} WHERE {RETURNED} AND {} = $1", side.column());
            (rows, Vec::from(params![party, start, end, filter.listing]))
        } else {
            let tallies =
                "FROM tallies WHERE org = $1 AND role = $5 AND day_ms >= $6 AND day_ms < $3";
            let rows = format!(
                "parties CROSS JOIN settlements WHERE party = $1 AND role = $5 AND settlements.seq = parties.seq
                AND parties.seq BETWEEN (SELECT min(first_seq) {tallies}) AND (SELECT max(last_seq) {tallies})"
            );
            (rows, params![party, start, end, filter.listing, side, day_of(start)].into())
        };
        let sql = format!(
            "SELECT 0, count(*), CAST(coalesce(sum(captured), 0) AS BIGINT), CAST(coalesce(sum(refunded), 0) AS BIGINT)
            FROM {rows} AND created_ms >= $2 AND created_ms < $3 AND listing = coalesce($4, listing)
                AND (payment = 'cleared' OR payment = 'owed') AND ({})",
            condition(filter.status)
        );
        Ok(self.db.scan(move |db| db.one(&sql, values, sums)).await?.unwrap_or_default())
    }

    async fn given_back(
        &self,
        ids: Vec<SettlementId>,
    ) -> Result<Vec<(SettlementId, Share)>, StoreError> {
        let sql =
            "SELECT settlements.id, parts FROM settlements JOIN transfer_refunds USING (transfer)
            WHERE settlements.id = $1 AND state = 'done'";
        let read = |row: Row<'_>| Ok((SettlementId(row.get(0)?), row.json::<Vec<Share>>(1)?));
        let sets: Vec<_> = ids.iter().map(|id| params![id.0.to_vec()]).collect();
        let refunds = self.db.scan(move |db| db.each(sql, &sets, read)).await?;
        Ok(refunds
            .into_iter()
            .flat_map(|(id, parts)| parts.into_iter().map(move |part| (id, part)))
            .collect())
    }

    async fn by_transaction(&self, hash: String) -> Result<Vec<Claim>, StoreError> {
        let paid = "SELECT * FROM settlements WHERE tx_hash IS NOT NULL AND lower(tx_hash) = lower($1) LIMIT $2";
        let refunded = "SELECT * FROM settlements WHERE id IN (SELECT settlement FROM refunds WHERE refunds.tx_hash = $1 LIMIT $2)";
        let values = params![hash, MAX_IN_TRANSACTION];
        let find = move |db: Conn<'_>| {
            Ok([db.all(paid, &values, claim)?, db.all(refunded, &values, claim)?].concat())
        };
        self.db.scan(find).await
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let _alone = self.sweeping.lock().await;
        sweep::catch_up(&self.db).await?;
        farebox_ledger::money::index_entries(&self.db).await
    }

    async fn sums(
        &self,
        org: String,
        role: Role,
        days_ms: Range<i64>,
        listings: u32,
    ) -> Result<(Vec<(i64, Sums)>, Vec<(String, Sums)>), StoreError> {
        const SUMS: &str = "CAST(sum(payments) AS BIGINT), CAST(sum(gross) AS BIGINT), CAST(sum(refunded) AS BIGINT)";
        self.sweep().await?;
        let values = params![org, role.as_str(), days_ms.start, days_ms.end];
        let by_day = format!(
            "SELECT day_ms, {SUMS} {OF_ORG} AND payments > 0 GROUP BY day_ms ORDER BY day_ms"
        );
        let by_listing = format!(
            "SELECT listing, {SUMS} {OF_ORG} AND payments > 0 AND listing != '' GROUP BY listing ORDER BY 3 DESC, 1 LIMIT {listings}"
        );
        let read = move |db: Conn<'_>| {
            Ok((
                db.all(&by_day, &values, |row| Ok((row.get(0)?, sums(row)?)))?,
                db.all(&by_listing, &values, |row| Ok((row.get(0)?, sums(row)?)))?,
            ))
        };
        self.db.scan(read).await
    }
}
