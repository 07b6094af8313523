//! The plane's two ops as JSON, for a publisher's own service. Its key reaches only its own listings,
//! and never pays: the payer is whoever the credential proves.

mod input;
mod output;

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{ApiError, Principal, operation::Operation};
use farebox_plane::{FindUpstreamRequest, Rail, rail::Caller};

use self::{
    input::{CompleteInput, SettleInput},
    output::{Completion, Decision},
};
use crate::{RailService, claim::request::is_on_marketplace, flow::Flow};

/// Room for an answer of 1 MiB in base64, and its headers.
const MAX_COMPLETE_BYTES: usize = 2 * 1024 * 1024;

pub fn operations() -> [Operation<Flow>; 2] {
    [
        Operation::new(Method::POST, "/v1/x402/settle", settle)
            .command("x402 settle", "Run the payment flow for one request to your own service")
            .fails(404, "You have no route with this id or slug."),
        Operation::new(Method::POST, "/v1/x402/complete", complete)
            .command("x402 complete", "Report how a delivery by your own service ended")
            .max_body_bytes(MAX_COMPLETE_BYTES, "The body is over 2 MiB.")
            .fails(404, "There is no such settlement, or it is someone else's."),
    ]
}

async fn settle(
    flow: Arc<Flow>,
    caller: Principal,
    input: SettleInput,
) -> Result<Decision, ApiError> {
    let (org, mut request) = match input.read(&flow.context.config.crawlers.header) {
        Ok(request) => (caller.scope(), request),
        Err(answer) => return Ok(Decision::answering(*answer).await),
    };
    let asked = FindUpstreamRequest { listing: request.resource.trim().to_owned() };
    let found = flow.context.peers.marketplace.find_upstream(asked).await?;
    if found.org != org {
        return Err(ApiError::not_found("listing"));
    }
    if is_on_marketplace(&flow.context.public_url, &request.url) {
        return Err(ApiError::invalid(
            "url: must be your own service's, and not a URL of this marketplace",
        ));
    }
    if request.body_unread && request.payment.is_some() {
        return Ok(Decision::needing_body());
    }
    // A publisher can name any address, and must not spend the limits of its real owner.
    if !request.client.is_empty() {
        request.client = format!("{org} {}", request.client);
    }
    let is_body_unread = request.body_unread;
    request.resource = found.listing;
    let outcome = RailService { flow }.settle(Caller::Anonymous, request).await?;
    Ok(Decision::of(outcome, is_body_unread).await)
}

async fn complete(
    flow: Arc<Flow>,
    caller: Principal,
    input: CompleteInput,
) -> Result<Completion, ApiError> {
    let report = input.read(&flow.context.config.crawlers.header);
    // An unheard call may have claimed nothing, which is no error.
    if report.unheard.is_none() {
        let id = report.settlement_id.parse().map_err(|_| ApiError::not_found("settlement"))?;
        let claim = flow.store.get(id).await?.filter(|claim| claim.payee_org == caller.scope());
        claim.ok_or_else(|| ApiError::not_found("settlement"))?;
    }
    Ok(RailService { flow }.complete_for(Some(caller.scope().to_owned()), report).await?.into())
}
