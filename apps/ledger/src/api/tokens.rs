//! The operations under `/v1/ledger/tokens`: crawlers' single-use tokens.

use std::sync::Arc;

use axum::http::{Method, StatusCode};
use farebox_kit::{
    ApiError, Principal, ids,
    operation::{NoInput, Operation},
};
use farebox_wire::{SettlementId, Usd};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Books,
    store::{Bought, Purchase},
};

const MAX_AT_ONCE: usize = 1000;
const MAX_UNSPENT: usize = 10_000;

pub fn operations() -> [Operation<Books>; 2] {
    const PATH: &str = "/v1/ledger/tokens";
    [
        Operation::new(Method::POST, PATH, buy)
            .command(
                "ledger tokens create",
                "Buy single-use tokens for a crawler from your balance",
            )
            .fails(402, "The balance does not cover them.")
            .fails(409, "The org would have more than 10,000 unspent."),
        Operation::new(Method::DELETE, PATH, give_back)
            .command("ledger tokens delete", "Put all your unspent tokens back in your balance"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"count": 2, "value": "0.01"}))]
struct TokenOrder {
    /// How many to buy.
    #[schema(minimum = 1, maximum = 1000)]
    count: u32,
    /// The most that each can pay. What it does not spend goes back to the balance.
    value: Usd,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"tokens": ["fbt_..."]}))]
struct Tokens {
    /// Shown only this once.
    tokens: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"count": 2, "amount": "0.02"}))]
struct ReturnedTokens {
    count: u32,
    amount: Usd,
}

// Both use `caller.org`, so a SuperAdmin inspecting an org spends none of its money.

async fn buy(app: Arc<Books>, caller: Principal, input: TokenOrder) -> Result<Tokens, ApiError> {
    if !(1..=MAX_AT_ONCE).contains(&(input.count as usize)) || input.value == Usd::ZERO {
        return Err(ApiError::invalid(format!(
            "count must be from 1 to {MAX_AT_ONCE}, and value more than 0"
        )));
    }
    let tokens: Vec<_> = (0..input.count).map(|_| ids::new_secret("fbt_")).collect();
    let ids = tokens.iter().map(|token| SettlementId::of_crawler_token(token)).collect();
    let purchase = Purchase {
        org: caller.org,
        ids,
        value: input.value,
        created_ms: app.context.clock.wall_ms(),
        max_unspent: MAX_UNSPENT,
    };
    match app.store.buy_tokens(purchase).await? {
        Bought::All => Ok(Tokens { tokens }),
        Bought::Unaffordable => Err(ApiError::new(
            StatusCode::PAYMENT_REQUIRED,
            "insufficient_funds",
            "your balance does not cover these tokens",
        )),
        Bought::TooMany => {
            Err(ApiError::conflict(format!("an org can hold {MAX_UNSPENT} unspent tokens")))
        }
    }
}

async fn give_back(
    app: Arc<Books>,
    caller: Principal,
    _: NoInput,
) -> Result<ReturnedTokens, ApiError> {
    let tokens = app.store.return_tokens(caller.org).await?;
    Ok(ReturnedTokens {
        count: tokens.len() as u32,
        amount: Usd::from_micros(tokens.iter().map(|token| token.value.micros()).sum()),
    })
}
