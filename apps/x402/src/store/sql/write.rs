//! Applies a batch of changes. No other writer is at work, so what it reads stays true, and it can
//! decide every race before it writes.

use std::collections::{BTreeMap, BTreeSet};

use farebox_kit::{
    db::{Conn, Index, SqlError, SqlResult},
    params,
};
use farebox_plane::rail::Answer;
use farebox_wire::SettlementId;
use prost::Message;

use super::{BY_BILL, budgets::BudgetBatch, rows};
use crate::{
    claim::{Claim, budget::is_free},
    store::Change,
};

/// Claims by their ids, each with its `seq`.
pub type Claims = BTreeMap<SettlementId, (i64, Claim)>;

/// The ids that `changes` insert or update.
pub fn touched(changes: &[Change]) -> BTreeSet<SettlementId> {
    let ids = |change: &Change| {
        [change.insert.as_ref().map(|claim| claim.id), change.update.as_ref().map(|(id, _)| *id)]
    };
    changes.iter().flat_map(ids).flatten().collect()
}

/// `known` holds every stored claim that is touched. Returns which changes won, and the claims that
/// they left.
pub fn apply(
    db: Conn<'_>,
    index: &Index,
    mut known: Claims,
    changes: Vec<Change>,
) -> SqlResult<(Vec<bool>, Claims)> {
    let sql =
        "SELECT (SELECT coalesce(max(seq), 0) FROM settlements), EXISTS (SELECT 1 FROM budgets)";
    let (stored, any_budgets): (i64, bool) =
        db.one(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default();
    let mut budgets = if any_budgets {
        BudgetBatch::load(db, counted(&changes, &known))?
    } else {
        BudgetBatch::default()
    };
    let (mut newest, mut turns) = (stored, taken_turns(db, &changes)?);
    let mut quotes = spent_quotes(db, &changes)?;
    let mut bills = held_bills(db, &changes)?;
    let (mut won, mut changed, mut stale) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut answers: Vec<(SettlementId, Answer, i64)> = Vec::new();
    for Change { insert, update, keep, forget } in changes {
        let is_new = |claim: &Claim| {
            !known.contains_key(&claim.id)
                && claim.quote.is_none_or(|quote| !quotes.contains(&quote))
                && live_bill(claim).is_none_or(|bill| !bills.contains(bill))
                && turn(claim).is_none_or(|turn| !turns.contains(&turn))
        };
        let follows = |id, version| {
            known.get(id).is_some_and(|(_, claim)| claim.progress.version + 1 == version)
        };
        won.push(
            insert.as_ref().is_none_or(is_new)
                && update.as_ref().is_none_or(|(id, progress)| follows(id, progress.version))
                && insert.as_ref().is_none_or(|claim| budgets.spend(claim)),
        );
        if won.last() == Some(&false) {
            continue;
        }
        if let Some(claim) = insert {
            newest += 1;
            turns.extend(turn(&claim));
            quotes.extend(claim.quote);
            bills.extend(live_bill(&claim).cloned());
            changed.insert(newest, (claim.id, 0));
            known.insert(claim.id, (newest, claim));
        }
        if let Some((id, progress)) = update
            && let Some((seq, claim)) = known.get_mut(&id)
        {
            changed.entry(*seq).or_insert((id, claim.progress.version));
            if is_free(&progress) && !is_free(&claim.progress) {
                budgets.give_back(*seq, claim);
            }
            claim.progress = progress;
        }
        answers.retain(|(id, ..)| Some(*id) != forget);
        stale.extend(forget);
        answers.extend(keep);
    }
    let changed: Vec<_> =
        changed.into_values().filter_map(|(id, was)| Some((known.remove(&id)?, was))).collect();
    let (old, new) = changed.split_at(changed.partition_point(|((seq, _), _)| *seq <= stored));
    let updates: Vec<_> =
        old.iter().map(|((seq, claim), was)| rows::updated(*seq, *was, &claim.progress)).collect();
    if db.run_each(rows::UPDATE, &updates)? != updates.len() {
        return Err(SqlError("a claim is not as it was last written; restart".into()));
    }
    drop(updates);
    budgets.save(db)?;
    db.run_each(
        rows::INSERT,
        &new.iter().map(|((seq, claim), _)| rows::inserted(*seq, claim)).collect::<Vec<_>>(),
    )?;
    for ((seq, claim), _) in new {
        let payer = claim.payer.as_ref().map(String::as_bytes);
        let wallet = claim.api_key_id.is_none().then_some(claim.signer.as_bytes());
        index.add(*seq, &[Some(&claim.id.0), payer, Some(claim.payee_org.as_bytes()), wallet])?;
    }
    for id in stale {
        db.run("DELETE FROM answers WHERE id = ?", params![&id])?;
    }
    for (id, answer, expires_ms) in answers {
        db.run(
            "INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            params![&id, expires_ms, answer.encode_to_vec()],
        )?;
    }
    Ok((won, changed.into_iter().map(|(row, _)| (row.1.id, row)).collect()))
}

/// The claims that `changes` can add to a budget, or take from one.
fn counted<'a>(changes: &'a [Change], known: &'a Claims) -> impl Iterator<Item = &'a Claim> {
    let freed = changes
        .iter()
        .filter_map(|change| change.update.as_ref().filter(|(_, progress)| is_free(progress)));
    changes
        .iter()
        .filter_map(|change| change.insert.as_ref())
        .chain(freed.filter_map(|(id, _)| Some(&known.get(id)?.1)))
}

/// A signer, an idempotency key and a turn at it.
type Turn = (String, [u8; 32], u32);

fn turn(claim: &Claim) -> Option<Turn> {
    let (key, turn) = claim.idempotency_key.zip(claim.key_turn)?;
    Some((claim.signer.clone(), key, turn))
}

fn taken_turns(db: Conn<'_>, changes: &[Change]) -> SqlResult<BTreeSet<Turn>> {
    let wanted: Vec<_> =
        changes.iter().filter_map(|change| turn(change.insert.as_ref()?)).collect();
    let sets: Vec<_> =
        wanted.iter().map(|(signer, key, turn)| params![signer, key, *turn]).collect();
    let sql = "SELECT signer, idempotency_key, key_turn FROM settlements WHERE signer = ? AND idempotency_key = ? AND key_turn = ?";
    Ok(db
        .each(sql, &sets, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?
        .into_iter()
        .collect())
}

fn spent_quotes(db: Conn<'_>, changes: &[Change]) -> SqlResult<BTreeSet<[u8; 32]>> {
    let wanted: Vec<_> = changes
        .iter()
        .filter_map(|change| Some(params![change.insert.as_ref()?.quote.as_ref()?]))
        .collect();
    Ok(db
        .each("SELECT quote FROM settlements WHERE quote = ?", &wanted, |row| row.get(0))?
        .into_iter()
        .collect())
}

fn live_bill(claim: &Claim) -> Option<&String> {
    claim.bill.as_ref().filter(|_| claim.covered_by.is_none())
}

fn held_bills(db: Conn<'_>, changes: &[Change]) -> SqlResult<BTreeSet<String>> {
    let wanted: Vec<_> = changes
        .iter()
        .filter_map(|change| Some(params![live_bill(change.insert.as_ref()?)?]))
        .collect();
    Ok(db.each(&format!("SELECT bill {BY_BILL}"), &wanted, |row| row.get(0))?.into_iter().collect())
}
