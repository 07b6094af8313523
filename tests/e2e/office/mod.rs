//! Fees, refunds, top-ups, payouts, budgets and statements.

mod budgets;
mod money;
mod refunds;
mod statements;

use futures_util::future::join_all;

use crate::harness::*;

/// Buys the listing, waits for the claim to close, and returns its id.
async fn sale(m: &Market) -> String {
    let answer = m.buyer.buy(&m.url).await;
    answer.paid();
    until("the close", || m.farebox.count("ledger", "settlements WHERE open") == 0).await;
    answer.header("x-farebox-settlement").unwrap().to_owned()
}

async fn available(api: &Api) -> Value {
    api.get("/v1/ledger/balance").await.ok()["available"].take()
}

fn served(answers: &[Answer]) -> usize {
    answers.iter().filter(|answer| answer.status == 200).count()
}
