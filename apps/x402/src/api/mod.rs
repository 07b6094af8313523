//! The rail's HTTP operations: receipts, refunds, budgets, statements, doubts, discovery, and
//! settling for a publisher's own service.

mod budgets;
mod discovery;
mod doubts;
mod export;
mod keys;
mod lookup;
mod receipts;
mod refunds;
mod service;
mod timeline;
mod totals;
mod vouchers;

use std::sync::Arc;

use axum::Router;
use farebox_kit::operation::{self, Operation};

pub use self::{keys::did_routes, totals::keep_up};
use crate::flow::Flow;

pub fn operations() -> Vec<Operation<Flow>> {
    let single = [
        refunds::operation(),
        timeline::operation(),
        totals::operation(),
        keys::operation(),
        vouchers::operation(),
    ];
    let groups = receipts::operations().into_iter().chain(doubts::operations());
    groups
        .chain(budgets::operations())
        .chain(single)
        .chain(discovery::operations())
        .chain(service::operations())
        .collect()
}

pub fn routes(flow: &Arc<Flow>) -> Router {
    operation::routes(flow, operations()).merge(keys::routes(flow)).merge(export::routes(flow))
}
