//! Reads for receipts, statements and sums.

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{
    clock::day_of,
    db::{Conn, Index, Param, Row, SqlResult, StoreError},
    page::Page,
    params,
};

use super::{
    INDEXED, Sql,
    rows::{claim, numbered},
    tallies,
};
use crate::{
    claim::Claim,
    store::{Filter, Party, Role, Statements, Status, Sums},
};

/// A relayer puts fewer payments than this in one transaction.
const MAX_IN_TRANSACTION: u32 = 200;
const OF_ORG: &str = "FROM tallies WHERE org = ? AND role = ? AND day_ms >= ? AND day_ms < ?";

fn condition(status: Option<Status>) -> &'static str {
    match status {
        None => "TRUE",
        Some(Status::Settled) => "payment != 'voided' AND payment != 'owed' AND refunded = 0",
        Some(Status::Voided) => "payment = 'voided' AND delivery = 'failed'",
        Some(Status::Refunded) => {
            "(payment = 'voided' AND delivery != 'failed') OR refunded = amount"
        }
        Some(Status::PartlyRefunded) => "refunded > 0 AND refunded < amount",
        Some(Status::Owed) => "payment = 'owed' AND refunded = 0",
    }
}

/// The rows that can match, as far as the tallies know.
fn bounds(db: Conn<'_>, filter: &Filter) -> SqlResult<Range<i64>> {
    let (Party::Org(org, role), true) = (&filter.party, filter.is_narrow()) else {
        return Ok(0..i64::MAX);
    };
    let listing = filter.listing.as_ref().filter(|_| *role == Role::Payee);
    let sql = format!(
        "SELECT coalesce(min(first_seq), 0), coalesce(max(last_seq) + 1, 0) {OF_ORG} AND listing = coalesce(?, listing)"
    );
    let values = params![
        org,
        role.as_str(),
        day_of(filter.created_ms.start),
        filter.created_ms.end,
        listing
    ];
    Ok(db.one(&sql, values, |row| Ok(row.get(0)?..row.get(1)?))?.unwrap_or_default())
}

fn settled(
    db: Conn<'_>,
    index: &Index,
    filter: &Filter,
    page: Page,
) -> SqlResult<Vec<(i64, Claim)>> {
    let (column, party) = match &filter.party {
        Party::Org(org, Role::Payer) => (1, org),
        Party::Org(org, Role::Payee) => (2, org),
        Party::Wallet(address) => (3, address),
    };
    let matches = format!(
        "settled_ms IS NOT NULL AND created_ms >= ? AND created_ms < ? AND listing = coalesce(?, listing) AND ({})",
        condition(filter.status)
    );
    let values = params![filter.created_ms.start, filter.created_ms.end, filter.listing.as_ref()];
    let bounds = bounds(db, filter)?;
    let seqs = bounds.start..bounds.end.min(page.before);
    if filter.status.is_none_or(|status| status == Status::Settled) {
        return index.rows(db, (column, party), (&matches, &values), (seqs, page.rows()), claim);
    }
    let sql = format!(
        "SELECT * FROM settlements INDEXED BY returned WHERE (payment = 'voided' OR payment = 'owed' OR refunded > 0)
        AND {} = ? AND {matches} AND seq >= ? AND seq < ? ORDER BY seq DESC LIMIT ?",
        INDEXED.columns[column]
    );
    db.all(
        &sql,
        [&[party.value()], &values[..], &params![seqs.start, seqs.end, page.rows()]].concat(),
        numbered,
    )
}

fn sums(row: Row<'_>) -> SqlResult<Sums> {
    Ok(Sums { payments: row.get(1)?, gross: row.usd(2)?, refunded: row.usd(3)? })
}

#[async_trait]
impl Statements for Sql {
    async fn settled(&self, filter: Filter, page: Page) -> Result<Vec<(i64, Claim)>, StoreError> {
        if filter.is_narrow() && page.before == i64::MAX {
            self.tally().await?;
        }
        let index = self.finder.index.clone();
        self.db.scan(move |db| settled(db, &index, &filter, page)).await
    }

    async fn by_transaction(&self, hash: String) -> Result<Vec<Claim>, StoreError> {
        let index = self.finder.index.clone();
        let find = move |db: Conn<'_>| {
            let sql = "SELECT * FROM settlements WHERE tx_hash IS NOT NULL AND lower(tx_hash) = lower(?) LIMIT ?";
            let paid = db.all(sql, params![&hash, MAX_IN_TRANSACTION], claim)?;
            let sql = "SELECT settlement FROM refunds WHERE tx_hash = ? LIMIT ?";
            let refunded: Vec<Vec<u8>> =
                db.all(sql, params![&hash, MAX_IN_TRANSACTION], |row| row.get(0))?;
            Ok([paid, index.find(db, refunded.iter().map(Vec::as_slice), claim)?].concat())
        };
        self.db.scan(find).await
    }

    async fn tally(&self) -> Result<(), StoreError> {
        let _alone = self.tallying.lock().await;
        tallies::catch_up(&self.db).await
    }

    async fn sums(
        &self,
        org: String,
        role: Role,
        days_ms: Range<i64>,
        listings: u32,
    ) -> Result<(Vec<(i64, Sums)>, Vec<(String, Sums)>), StoreError> {
        const SUMS: &str = "CAST(sum(payments) AS BIGINT), CAST(sum(gross) AS BIGINT), CAST(sum(refunded) AS BIGINT)";
        self.tally().await?;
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
