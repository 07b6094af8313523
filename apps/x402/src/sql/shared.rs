//! The reads of a payment in flight, on a database that other replicas change too. Payments that
//! arrive together share each query.

use farebox_kit::{
    db::{Batcher, Conn, Db, Index, SqlResult, StoreError},
    params,
};
use farebox_wire::SettlementId;
use std::{collections::BTreeSet, sync::Arc};

use super::rows::claim;
use crate::claim::Claim;

/// A signer, a request's fingerprint, the time, and how many claims are wanted.
type Stalled = (String, [u8; 32], i64, u32);

pub struct Shared {
    pub by_id: Batcher<SettlementId, Option<Claim>>,
    pub stalled: Batcher<Stalled, Vec<Claim>>,
}

impl Shared {
    pub fn new(db: &Db, index: Arc<Index>) -> Self {
        let by_id = move |db: Db, ids: Vec<SettlementId>| {
            let index = index.clone();
            let read = move |db: Conn<'_>| {
                let found =
                    index.find(db, BTreeSet::from_iter(ids.iter().map(|id| &id.0[..])), claim)?;
                Ok(ids
                    .iter()
                    .map(|id| found.iter().find(|claim| claim.id == *id).cloned())
                    .collect())
            };
            async move { db.read(read).await }
        };
        let stalled =
            |db: Db, asks: Vec<Stalled>| async move { db.read(move |db| stalled(db, &asks)).await };
        Self { by_id: Batcher::new(db, by_id), stalled: Batcher::new(db, stalled) }
    }
}

/// Nearly every answer is "none", so one query finds who has any.
fn stalled(db: Conn<'_>, asks: &[Stalled]) -> SqlResult<Vec<Vec<Claim>>> {
    const FROM: &str = "FROM settlements WHERE open AND signer = ?1 AND fingerprint = ?2
        AND delivery != 'delivered' AND (delivery != 'leased' OR lease_until_ms <= ?3)";
    let sets: Vec<_> =
        asks.iter().map(|(signer, request, now_ms, _)| params![signer, request, *now_ms]).collect();
    let signers: Vec<String> =
        db.each(&format!("SELECT DISTINCT signer {FROM}"), &sets, |row| row.get(0))?;
    let read = |(signer, request, now_ms, limit): &Stalled| match signers.contains(signer) {
        true => db.all(
            &format!("SELECT * {FROM} LIMIT ?4"),
            params![signer, request, *now_ms, *limit],
            claim,
        ),
        false => Ok(Vec::new()),
    };
    asks.iter().map(read).collect()
}

pub async fn open(db: &Db, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
    let sql = "SELECT * FROM settlements WHERE open AND (signer, fingerprint, id) > (?, ?, ?)
        ORDER BY signer, fingerprint, id LIMIT ?";
    let (signer, request, id) = after
        .map(|claim| (claim.signer.clone(), claim.fingerprint, claim.id.0))
        .unwrap_or_default();
    db.read(move |db| db.all(sql, params![&signer, &request, &id, limit], claim)).await
}
