//! The operations under `/v1/ledger`.

mod overview;
mod payouts;
mod statement;
mod tokens;

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, NoInput, Operation},
    page::PageQuery,
    text,
};
use farebox_plane::FindOrgRequest;
use farebox_wire::{LEDGER_NETWORK, Usd};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::statement::csv_routes;
use crate::{
    Books,
    rules::{self, Account},
};

const MAX_DEPOSIT: Usd = Usd::from_micros(1_000_000_000 * 1_000_000);
const MAX_REF_BYTES: usize = 128;

pub fn operations() -> Vec<Operation<Books>> {
    let own = [
        Operation::new(Method::POST, "/v1/ledger/deposits", deposit)
            .command("ledger deposits create", "Credit an org, once for each ref")
            .fails(409, "A deposit with another org or amount has this ref.")
            .access(Access::SuperAdmin),
        Operation::new(Method::GET, "/v1/ledger/balance", balance)
            .command("ledger balance get", "Show your balance")
            .for_agents(),
        Operation::new(Method::GET, "/v1/ledger/usage", usage)
            .command("ledger usage list", "List what you have spent")
            .for_agents(),
        Operation::new(Method::GET, "/v1/ledger/audit", audit)
            .command("ledger audit list", "Read the audit trail")
            .access(Access::SuperAdmin),
        Operation::new(Method::GET, "/v1/ledger/asset", asset)
            .command("ledger asset get", "Show the asset that x402 clients must allow")
            .for_agents()
            .access(Access::Public),
    ];
    own.into_iter()
        .chain([statement::operation(), overview::operation()])
        .chain(tokens::operations())
        .chain(payouts::operations())
        .collect()
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"org": "org_2c7e9b04a1d35f68e7b2", "amount": "25.00", "ref": "invoice-1042"}))]
struct Deposit {
    /// The id of the org to credit.
    org: String,
    /// US dollars.
    amount: Usd,
    /// Your own id for the deposit. Sending it again credits nothing more.
    r#ref: String,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"available": "24.99", "pending": "0.00"}))]
struct Balance {
    /// What can be spent.
    available: Usd,
    /// Earnings whose delivery is not yet recorded.
    pending: Usd,
    /// What is set aside in unspent tokens and waiting payouts, if anything is.
    #[serde(skip_serializing_if = "Option::is_none")]
    reserved: Option<Usd>,
}

/// One debit.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "provider": "x402", "ref": "x402_6b1f0c5e9a7d4382b0e4c19f7a25d86e3c90b7a41f5e28d6c3a9f0174be85d2c",
    "amount": "0.01", "listing": "lst_8f3a61c2d04b97e5a1f0", "status": "posted",
    "createdAt": "2026-01-15T09:30:00Z",
}))]
struct Usage {
    /// Always `x402`.
    provider: &'static str,
    /// The settlement id.
    r#ref: String,
    amount: Usd,
    listing: String,
    /// `pending` until the delivery is recorded, then `posted`.
    status: &'static str,
    created_at: String,
}

impl From<(rules::Transfer, rules::State)> for Usage {
    fn from((transfer, state): (rules::Transfer, rules::State)) -> Self {
        Self {
            provider: "x402",
            r#ref: transfer.id.to_string(),
            amount: transfer.amount,
            listing: transfer.listing,
            status: state.as_str(),
            created_at: rfc3339(transfer.created_ms),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "type": "ledger.deposit", "ref": "invoice-1042", "actor": "org_91d4f07a3be6c2580f4d",
    "beneficiary": "org_2c7e9b04a1d35f68e7b2", "amount": "25.00", "createdAt": "2026-01-15T09:30:00Z",
}))]
struct AuditRecord {
    /// Such as `x402.settlement`, `x402.refund`, `x402.lookup`, `ledger.deposit` or `ledger.payout.paid`.
    r#type: String,
    r#ref: String,
    actor: String,
    beneficiary: String,
    amount: Usd,
    /// What was said of it, such as the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    created_at: String,
}

impl From<rules::AuditRecord> for AuditRecord {
    fn from(record: rules::AuditRecord) -> Self {
        let rules::AuditRecord { kind, reference, actor, beneficiary, amount, detail, created_ms } =
            record;
        Self {
            r#type: kind,
            r#ref: reference,
            actor,
            beneficiary,
            amount,
            detail,
            created_at: rfc3339(created_ms),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({
    "network": "eip155:36963", "asset": "0x3f5b1c8e7a90d24f6b0c5e19a7d83f42c6e0b1a9", "decimals": 6,
}))]
struct Asset {
    network: &'static str,
    asset: String,
    decimals: u8,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AuditQuery {
    /// Whether to include the record of each sale; true by default.
    sales: Option<bool>,
    /// How many to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

farebox_kit::page_of!(UsagePage { usage: Usage });
farebox_kit::page_of!(AuditPage { records: AuditRecord });

async fn deposit(app: Arc<Books>, caller: Principal, input: Deposit) -> Result<Deposit, ApiError> {
    let (org, amount) = (input.org.trim().to_owned(), input.amount);
    let reference = text::line("ref", &input.r#ref, MAX_REF_BYTES)?;
    if amount == Usd::ZERO || amount > MAX_DEPOSIT {
        return Err(ApiError::invalid(format!(
            "amount: must be more than 0 and at most {MAX_DEPOSIT}"
        )));
    }
    if !app.context.peers.iam.find_org(FindOrgRequest { org: org.clone() }).await?.exists {
        return Err(ApiError::invalid("org: no org has this id"));
    }
    if !app.deposit(&caller.org, &org, amount, &reference).await? {
        return Err(ApiError::conflict("ref: a deposit with another org or amount has this ref"));
    }
    Ok(Deposit { org, amount, r#ref: reference })
}

async fn balance(app: Arc<Books>, caller: Principal, _: NoInput) -> Result<Balance, ApiError> {
    let balance = app.store.balance(caller.scope()).await?;
    let [available, pending, reserved] = [Account::Available, Account::Pending, Account::Reserved]
        .map(|account| balance.of(account));
    Ok(Balance {
        available,
        pending,
        reserved: Some(reserved).filter(|reserved| *reserved != Usd::ZERO),
    })
}

async fn usage(
    app: Arc<Books>,
    caller: Principal,
    query: PageQuery,
) -> Result<UsagePage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.usage(caller.scope().to_owned(), page).await?).into())
}

async fn audit(app: Arc<Books>, _: Principal, query: AuditQuery) -> Result<AuditPage, ApiError> {
    let page = PageQuery { limit: query.limit, cursor: query.cursor }.page()?;
    Ok(page.finish(app.store.audit(query.sales != Some(false), page).await?).into())
}

async fn asset(app: Arc<Books>, _: Principal, _: NoInput) -> Result<Asset, ApiError> {
    Ok(Asset { network: LEDGER_NETWORK, asset: app.asset.clone(), decimals: 6 })
}
