//! One file for each page, or for a few that belong together.

mod admin;
mod audit;
mod budgets;
mod buying;
mod catalogue;
mod keys;
mod listing;
mod listings;
mod orgs;
mod pay;
mod queues;
mod receipt;
mod receipts;
mod selling;
mod sign_in;
mod snippets;
mod statement;

use farebox_kit::ApiError;
use serde_json::Value;

pub use self::{
    admin::admin,
    audit::audit,
    buying::buying,
    catalogue::catalogue,
    listing::listing,
    listings::listings,
    orgs::{org, orgs},
    pay::pay,
    receipt::receipt,
    receipts::receipts,
    selling::selling,
    sign_in::{sign_in, sign_up, signed_out},
    statement::statement,
};

/// A filter that the API refuses leaves its page empty, with the cause beside the field.
fn filtered(answer: Result<Value, ApiError>) -> Result<(Value, Option<ApiError>), ApiError> {
    match answer {
        Ok(found) => Ok((found, None)),
        Err(error) if error.status == 400 => Ok((Value::Null, Some(error))),
        Err(error) => Err(error),
    }
}
