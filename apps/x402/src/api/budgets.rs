//! The operations under `/v1/x402/budgets`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{ApiError, Principal, operation::Operation, page::PageQuery, text};
use farebox_plane::{FindKeyRequest, FindLinkRequest};
use farebox_wire::{Usd, evm};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{claim::budget::Budget, flow::Flow};

const MAX_BUDGETS: u32 = 10_000;
const MAX_SUBJECT_BYTES: usize = 64;

pub fn operations() -> [Operation<Flow>; 3] {
    const ALL: &str = "/v1/x402/budgets";
    [
        Operation::new(Method::POST, ALL, set)
            .command("x402 budgets set", "Limit what an API key or a linked address can spend")
            .fails(403, "The API key can only pay and read, or `autoPay` is for another org's key.")
            .fails(409, "The org has 10,000 budgets."),
        Operation::new(Method::GET, ALL, list)
            .command("x402 budgets list", "List your budgets, and what each has spent"),
        Operation::new(Method::DELETE, "/v1/x402/budgets/{subject}", delete)
            .command("x402 budgets delete", "Remove a budget"),
    ]
}

/// It replaces the subject's limits, unless `keepOthers` is set. What has been spent stays.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"subject": "key_47a0e3d9c15b82f6d3a9", "perDay": "5.00"}))]
struct BudgetInput {
    /// The id of one of your API keys, or an address that you have linked.
    subject: String,
    /// The most for one payment, in US dollars.
    per_payment: Option<Usd>,
    /// The most in a UTC day.
    per_day: Option<Usd>,
    /// The most in a UTC month.
    per_month: Option<Usd>,
    /// Lets the key pay from your balance with no signature. It needs `perPayment` and `perDay`, and is off by default.
    auto_pay: Option<bool>,
    /// Whether the fields that are left out stay as they are.
    keep_others: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BySubject {
    /// The API key's id, or the address.
    subject: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Budget, example = json!({"subject": "key_47a0e3d9c15b82f6d3a9", "perDay": "5.00", "spentToday": "0.12", "spentThisMonth": "3.40"}))]
struct View {
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_payment: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_day: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_month: Option<Usd>,
    /// Present if the key pays with no signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    auto_pay: Option<bool>,
    /// Both sums start when the budget is first set.
    spent_today: Usd,
    spent_this_month: Usd,
}

farebox_kit::page_of!(BudgetPage { budgets: View });

fn view(flow: &Flow, budget: &Budget) -> View {
    let Budget {
        subject, per_payment, per_day, per_month, day_spent, month_spent, auto_pay, ..
    } = budget.at(flow.now().wall_ms);
    View {
        subject,
        per_payment,
        per_day,
        per_month,
        auto_pay: auto_pay.then_some(true),
        spent_today: day_spent,
        spent_this_month: month_spent,
    }
}

fn subject(typed: &str) -> Result<String, ApiError> {
    evm::typed_address(typed)
        .map(|address| address.to_string())
        .or_else(|_| text::line("subject", typed, MAX_SUBJECT_BYTES))
}

async fn set(flow: Arc<Flow>, caller: Principal, input: BudgetInput) -> Result<View, ApiError> {
    let (org, subject, peers) =
        (caller.scope().to_owned(), subject(&input.subject)?, &flow.context.peers);
    let kept = match input.keep_others {
        Some(true) => flow.store.budgets_of([(org.clone(), subject.clone())].into()).await?.pop(),
        _ => None,
    };
    let kept = kept.unwrap_or_default();
    let per_payment = input.per_payment.or(kept.per_payment);
    let (per_day, per_month) = (input.per_day.or(kept.per_day), input.per_month.or(kept.per_month));
    if per_payment.or(per_day).or(per_month).is_none() {
        return Err(ApiError::invalid("perPayment, perDay, perMonth: give at least one"));
    }
    let auto_pay = input.auto_pay.unwrap_or(kept.auto_pay);
    if auto_pay && !(subject.starts_with("key_") && per_payment.and(per_day).is_some()) {
        return Err(ApiError::invalid(
            "autoPay: only for an API key, with both perPayment and perDay",
        ));
    }
    if auto_pay && org != caller.org {
        return Err(ApiError::forbidden("autoPay: only the key's own org can turn it on"));
    }
    let is_own = match subject.starts_with("key_") {
        true => {
            peers
                .iam
                .find_key(FindKeyRequest { org: org.clone(), key_id: subject.clone() })
                .await?
                .exists
        }
        false => {
            peers
                .wallets
                .find_link(FindLinkRequest { address: subject.clone() })
                .await?
                .org
                .as_ref()
                == Some(&org)
        }
    };
    if !is_own {
        return Err(ApiError::invalid(
            "subject: must be the id of one of your API keys, or an address that you have linked",
        ));
    }
    let budget = flow
        .store
        .set_budget(
            Budget { org, subject, per_payment, per_day, per_month, auto_pay, ..Budget::default() },
            MAX_BUDGETS,
        )
        .await?;
    Ok(view(
        &flow,
        &budget
            .ok_or_else(|| ApiError::conflict(format!("an org can hold {MAX_BUDGETS} budgets")))?,
    ))
}

async fn list(
    flow: Arc<Flow>,
    caller: Principal,
    query: PageQuery,
) -> Result<BudgetPage, ApiError> {
    let page = query.page()?;
    let rows = flow.store.budgets(caller.scope().to_owned(), page).await?;
    Ok(page.finish(rows.iter().map(|(seq, budget)| (*seq, view(&flow, budget))).collect()).into())
}

async fn delete(flow: Arc<Flow>, caller: Principal, input: BySubject) -> Result<View, ApiError> {
    let budget =
        flow.store.remove_budget((caller.scope().to_owned(), subject(&input.subject)?)).await?;
    Ok(view(&flow, &budget.ok_or_else(|| ApiError::not_found("budget"))?))
}
