//! The rail's HTTP operations: receipts, refunds, budgets, statements, doubts and discovery.

mod budgets;
mod discovery;
mod doubts;
mod keys;
mod receipts;
mod refunds;
mod statement;
mod timeline;
mod totals;

use std::sync::Arc;

use axum::Router;
use farebox_kit::operation::{self, Operation};

pub use self::totals::keep_up;
use crate::flow::Flow;

pub fn operations() -> Vec<Operation<Flow>> {
    let single = [
        refunds::operation(),
        timeline::operation(),
        totals::operation(),
        discovery::operation(),
        keys::operation(),
    ];
    let groups = receipts::operations().into_iter().chain(doubts::operations());
    groups.chain(budgets::operations()).chain(single).collect()
}

pub fn routes(flow: &Arc<Flow>) -> Router {
    operation::routes(flow, operations()).merge(keys::routes(flow)).merge(statement::routes(flow))
}
