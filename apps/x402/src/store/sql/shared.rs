//! The reads of a payment in flight, on a database that other replicas change too. Payments that
//! arrive together share each query.

use farebox_kit::{
    db::{Batcher, Conn, Db, Index, SqlResult, StoreError},
    params,
};
use farebox_wire::SettlementId;
use std::{collections::BTreeSet, sync::Arc};

use super::rows::claim;
use crate::{claim::Claim, store::CoverSearch};

pub struct Shared {
    pub by_id: Batcher<SettlementId, Option<Claim>>,
    pub able_to_cover: Batcher<CoverSearch, Vec<Claim>>,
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
        let able = |db: Db, searches: Vec<CoverSearch>| async move {
            db.read(move |db| able_to_cover(db, &searches)).await
        };
        Self { by_id: Batcher::new(db, by_id), able_to_cover: Batcher::new(db, able) }
    }
}

/// [`CoverSearch::may_be_met_by`] in SQL. Nearly every answer is "none", so one query finds who has any.
fn able_to_cover(db: Conn<'_>, searches: &[CoverSearch]) -> SqlResult<Vec<Vec<Claim>>> {
    const FROM: &str = "FROM settlements WHERE open AND signer = ?1 AND (target = ?2
        OR target IS NOT NULL AND get_target = ?2
        OR delivery != 'delivered' AND delivery != 'redirected'
        AND (delivery != 'leased' OR lease_until_ms <= ?3)
        AND (fingerprint = ?4 OR request = ?2
            OR payment = 'settled' AND bill IS NULL AND listing = ?5 AND amount = ?6))";
    let values = |search| {
        let CoverSearch { new, as_target, steady_ms } = search;
        let listing = new.bill.is_none().then(|| new.listing.clone());
        params![
            new.signer.clone(),
            as_target.to_vec(),
            steady_ms,
            new.fingerprint.to_vec(),
            listing,
            new.amount
        ]
    };
    let sets: Vec<_> = searches.iter().cloned().map(values).collect();
    let signers: Vec<String> =
        db.each(&format!("SELECT DISTINCT signer {FROM}"), &sets, |row| row.get(0))?;
    let read = |search: &CoverSearch| match signers.contains(&search.new.signer) {
        true => {
            let sql = format!("SELECT * {FROM} LIMIT {}", CoverSearch::MAX_CLAIMS);
            db.all(&sql, values(search.clone()), claim)
        }
        false => Ok(Vec::new()),
    };
    searches.iter().map(read).collect()
}

pub async fn open(db: &Db, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
    let sql = "SELECT * FROM settlements WHERE open AND (signer, fingerprint, id) > (?, ?, ?)
        ORDER BY signer, fingerprint, id LIMIT ?";
    let (signer, request, id) = after
        .map(|claim| (claim.signer.clone(), claim.fingerprint, claim.id.0))
        .unwrap_or_default();
    db.read(move |db| db.all(sql, params![&signer, &request, &id, limit], claim)).await
}
