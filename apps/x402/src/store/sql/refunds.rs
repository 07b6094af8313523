//! Refunds as rows.

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Row, SqlResult, StoreError},
    params,
};
use farebox_ledger::money;
use farebox_wire::SettlementId;

use super::{Sql, sweep};
use crate::{
    claim::{
        Claim,
        refund::{Refund, RefundAdmission, RefundState},
    },
    store::Refunds,
};

const LIVE: &str =
    "SELECT * FROM refunds WHERE settlement = $1 AND state != 'refused' ORDER BY seq";

/// A lease that ends later than this was set by a clock that was fast. A refund is safe to repeat.
const MAX_LEASE_MS: i64 = 15 * 60 * 1000;

fn refund(row: Row<'_>) -> SqlResult<Refund> {
    Ok(Refund {
        id: row.get("id")?,
        settlement: SettlementId(row.get("settlement")?),
        reference: row.get("ref")?,
        amount: row.usd("amount")?,
        state: row.get("state")?,
        tx_hash: row.get("tx_hash")?,
        created_ms: row.get("created_ms")?,
        lease_until_ms: row.get("lease_until_ms")?,
    })
}

#[async_trait]
impl Refunds for Sql {
    async fn refunds(&self, settlement: SettlementId) -> Result<Vec<Refund>, StoreError> {
        self.db.read(move |db| db.all(LIVE, params![&settlement], refund)).await
    }

    async fn open_refund(&self, claim: Claim, new: Refund) -> Result<RefundAdmission, StoreError> {
        let subjects = [claim.id.to_string()];
        let open = move |db: Conn<'_>| {
            let opened = new.admit(claim.charge(), &db.all(LIVE, params![&claim.id], refund)?);
            let sql = "INSERT INTO refunds (id, settlement, ref, amount, state, tx_hash, recipient, created_ms, lease_until_ms)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0) ON CONFLICT DO NOTHING";
            let values = params![
                new.id,
                &claim.id,
                new.reference,
                new.amount,
                new.state,
                new.tx_hash,
                &claim.signer,
                new.created_ms
            ];
            Ok(match opened {
                RefundAdmission::New if db.run(sql, values)? == 0 => RefundAdmission::Refused(
                    "txHash: that transaction is on record for another refund".into(),
                ),
                other => other,
            })
        };
        self.db.write(subjects, open).await
    }

    async fn lease_refund(
        &self,
        id: String,
        steady_ms: i64,
        until_ms: i64,
    ) -> Result<bool, StoreError> {
        let sql = "UPDATE refunds SET lease_until_ms = $1 WHERE id = $2 AND state = 'pending'
            AND (lease_until_ms <= $3 OR lease_until_ms > $4)";
        let values = params![until_ms, id, steady_ms, steady_ms + MAX_LEASE_MS];
        Ok(self.db.write([], move |db| db.run(sql, values)).await? == 1)
    }

    async fn book_refund(
        &self,
        refund: Refund,
        undo: bool,
        wall_ms: i64,
    ) -> Result<bool, StoreError> {
        let Refund { id, settlement, amount, .. } = refund;
        let refund = money::Refund { id, settlement, amount, created_ms: wall_ms };
        self.db.write_retrying([settlement.to_string()], move |db| refund.book(db, undo)).await
    }

    async fn end_refund(&self, claim: Claim, ended: Refund) -> Result<(), StoreError> {
        let end = move |db: Conn<'_>| {
            let sql = "UPDATE refunds SET state = $1, lease_until_ms = $2 WHERE id = $3 AND state = 'pending'";
            if db.run(sql, params![ended.state, ended.lease_until_ms, ended.id])? == 0
                || ended.state != RefundState::Done
            {
                return Ok(());
            }
            let sql = "UPDATE settlements SET refunded = refunded + $1 WHERE id = $2 RETURNING seq";
            let seq = db
                .one(sql, params![ended.amount, &claim.id], |row| row.get(0))?
                .unwrap_or_default();
            sweep::add_refund(db, seq, &claim, ended.amount)
        };
        self.db.write([], end).await
    }

    async fn idle_refunds(&self, steady_ms: i64, limit: u32) -> Result<Vec<Refund>, StoreError> {
        let sql = "SELECT * FROM refunds WHERE state = 'pending' AND (lease_until_ms <= $1 OR lease_until_ms > $3)
            ORDER BY lease_until_ms LIMIT $2";
        let values = params![steady_ms, limit, steady_ms + MAX_LEASE_MS];
        self.db.read(move |db| db.all(sql, values, refund)).await
    }
}
