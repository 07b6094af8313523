//! Refunds as rows.

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Row, SqlResult, StoreError},
    params,
};
use farebox_wire::SettlementId;

use super::{Sql, tallies};
use crate::{
    claim::{
        Claim,
        refund::{Refund, RefundAdmission, RefundState},
    },
    store::Refunds,
};

const LIVE: &str = "SELECT * FROM refunds WHERE settlement = ? AND state != 'refused' ORDER BY seq";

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
        let open = move |db: Conn<'_>| {
            let opened = new.admit(claim.amount, &db.all(LIVE, params![&claim.id], refund)?);
            let sql = "INSERT INTO refunds (id, settlement, ref, amount, state, tx_hash, recipient, created_ms, lease_until_ms)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO NOTHING";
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
        self.db.write(open).await
    }

    async fn lease_refund(
        &self,
        id: String,
        steady_ms: i64,
        until_ms: i64,
    ) -> Result<bool, StoreError> {
        let sql = "UPDATE refunds SET lease_until_ms = ? WHERE id = ? AND state = 'pending' AND lease_until_ms <= ?";
        Ok(self.db.write(move |db| db.run(sql, params![until_ms, id, steady_ms])).await? == 1)
    }

    async fn end_refund(&self, claim: Claim, ended: Refund) -> Result<(), StoreError> {
        let index = self.finder.index.clone();
        let end = move |db: Conn<'_>| {
            let sql = "UPDATE refunds SET state = ?, lease_until_ms = ? WHERE id = ? AND state = 'pending'";
            if db.run(sql, params![ended.state, ended.lease_until_ms, ended.id])? == 0
                || ended.state != RefundState::Done
            {
                return Ok(());
            }
            let seq: i64 =
                index.find(db, [&claim.id.0[..]], |row| row.get(0))?.pop().unwrap_or_default();
            db.run(
                "UPDATE settlements SET refunded = refunded + ? WHERE seq = ?",
                params![ended.amount, seq],
            )?;
            tallies::add_refund(db, seq, &claim, ended.amount)
        };
        self.db.write(end).await
    }

    async fn idle_refunds(&self, steady_ms: i64, limit: u32) -> Result<Vec<Refund>, StoreError> {
        let sql = "SELECT * FROM refunds WHERE state = 'pending' AND lease_until_ms <= ? ORDER BY lease_until_ms LIMIT ?";
        self.db.read(move |db| db.all(sql, params![steady_ms, limit], refund)).await
    }
}
