//! Fees, refunds, top-ups, payouts, budgets, statements, sign-up and suspension.

mod books;
mod budgets;
mod joining;
mod money;
mod refunds;
mod statements;
mod suspension;

use futures_util::future::join_all;

use crate::harness::*;

async fn available(api: &Api) -> Value {
    api.get("/v1/ledger/balance").await.ok()["available"].take()
}

fn served(answers: &[Answer]) -> usize {
    answers.iter().filter(|answer| answer.status == 200).count()
}
