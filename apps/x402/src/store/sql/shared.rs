//! The reads of a payment in flight, on a database that other replicas change too. Payments that
//! arrive together share each round trip.

use farebox_kit::{
    db::{Asked, Batcher, Conn, Db, SqlResult, StoreError},
    params,
};
use farebox_wire::SettlementId;

use super::{
    APP,
    rows::{BY_ID, claim},
};
use crate::{claim::Claim, store::CoverSearch};

/// So that a read seldom waits for the round trip of the one before.
const LANES: usize = 3;

/// [`CoverSearch::matches`] in SQL.
const ABLE_TO_COVER: &str = "SELECT * FROM settlements WHERE open AND signer = $1 AND (target = $2
    OR target IS NOT NULL AND get_target = $2
    OR delivery != 'delivered' AND delivery != 'redirected'
    AND (delivery != 'leased' OR lease_until_ms <= $3)
    AND (fingerprint = $4 OR request = $2
        OR payment = 'settled' AND bill IS NULL AND listing = $5 AND amount = $6)) LIMIT $7";

pub struct Shared {
    pub by_id: Batcher<SettlementId, Vec<Claim>>,
    pub able_to_cover: Batcher<CoverSearch, Vec<Claim>>,
}

impl Shared {
    pub fn new(db: &Db) -> Self {
        Self {
            by_id: batched(db, |db, id| db.ask(BY_ID, [params![id]], claim)),
            able_to_cover: batched(db, able_to_cover),
        }
    }
}

fn batched<I: Send + 'static>(
    db: &Db,
    ask: for<'a> fn(Conn<'a>, &I) -> SqlResult<Asked<'a, Claim>>,
) -> Batcher<I, Vec<Claim>> {
    Batcher::new(db, APP, LANES, move |db, inputs: Vec<I>| async move {
        let read = move |db: Conn<'_>| {
            let asked: Vec<_> = inputs.iter().map(|it| ask(db, it)).collect::<SqlResult<_>>()?;
            asked.into_iter().map(Asked::rows).collect()
        };
        db.read(read).await
    })
}

fn able_to_cover<'a>(db: Conn<'a>, search: &CoverSearch) -> SqlResult<Asked<'a, Claim>> {
    let CoverSearch { new, as_target, steady_ms } = search;
    let (listing, limit) = (new.bill.is_none().then_some(&new.listing), CoverSearch::MAX_CLAIMS);
    let values =
        params![&new.signer, as_target, *steady_ms, &new.fingerprint, listing, new.amount, limit];
    db.ask(ABLE_TO_COVER, [values], claim)
}

pub async fn open(db: &Db, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
    let sql = "SELECT * FROM settlements WHERE open AND (signer, fingerprint, id) > ($1, $2, $3)
        ORDER BY signer, fingerprint, id LIMIT $4";
    let (signer, request, id) = after
        .map(|claim| (claim.signer.clone(), claim.fingerprint, claim.id.0))
        .unwrap_or_default();
    db.read(move |db| db.all(sql, params![&signer, &request, &id, limit], claim)).await
}
