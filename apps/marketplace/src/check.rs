//! `GET /v1/marketplace/listings/{id}/check`: whether a listing can be bought, and why not.

use std::{sync::Arc, time::Duration};

use axum::http::{Method, Uri};
use farebox_kit::{
    ApiError, Principal,
    operation::{ById, Operation},
    outbound::{Forbidden, Guard},
};
use farebox_plane::{FindOrgRequest, FindWalletRequest};
use farebox_wire::Usd;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Catalogue,
    listing::{Listing, Terms},
    rails::is_network,
};

const LOOK_UP_LIMIT: Duration = Duration::from_secs(2);

pub fn operation() -> Operation<Catalogue> {
    Operation::new(Method::GET, "/v1/marketplace/listings/{id}/check", check).command(
        "marketplace listings check",
        "Say whether one of your listings can be bought, and why not",
    )
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"id": "lst_8f3a61c2d04b97e5a1f0", "buyable": true, "problems": []}))]
struct ListingCheck {
    id: String,
    buyable: bool,
    /// Each cause, as a sentence. The upstream itself is not called.
    problems: Vec<String>,
}

async fn check(
    app: Arc<Catalogue>,
    caller: Principal,
    input: ById,
) -> Result<ListingCheck, ApiError> {
    let listing = app.owned(&caller, &input.id).await?;
    let org = app.context.peers.iam.find_org(FindOrgRequest { org: listing.org.clone() }).await?;
    let problems = [
        listing.takedown.as_ref().map(|reason| format!("The operator has taken it down: {reason}")),
        org.suspended.then(|| "The operator has suspended its org.".into()),
        app.payment_problem(&listing).await?.map(String::from),
        app.upstream_problem(&listing.terms).await,
    ];
    let problems: Vec<_> = problems.into_iter().flatten().collect();
    Ok(ListingCheck { id: listing.id, buyable: problems.is_empty(), problems })
}

impl Catalogue {
    async fn payment_problem(&self, listing: &Listing) -> Result<Option<&str>, ApiError> {
        let Listing { org, terms, .. } = listing;
        if terms.metered.is_none() && terms.price_range().1 == Usd::ZERO {
            return Ok(None);
        }
        let found =
            self.context.peers.wallets.find_wallet(FindWalletRequest { id: terms.wallet.clone() });
        let Some(wallet) = found.await?.wallet else {
            return Ok(Some("Its wallet has been deleted. Choose another."));
        };
        let is_taken = |rail: &&str| match terms.rails.is_empty() {
            true => is_network(rail),
            false => terms.rails.iter().any(|named| named == rail),
        };
        let has_rail = self.usable_rails(org, &wallet.address).await?.iter().any(is_taken);
        Ok((!has_rail)
            .then_some("None of its ways to pay is set up here and allowed by the operator."))
    }

    async fn upstream_problem(&self, terms: &Terms) -> Option<String> {
        let url: Uri = terms.upstream.as_ref()?.parse().ok()?;
        let host = url.scheme().and(url.host())?;
        let guard = Guard::allowing(&self.context.config.gateway.allow_upstreams);
        let error = tokio::time::timeout(LOOK_UP_LIMIT, guard.resolve(host)).await.ok()?.err()?;
        Some(match error.is::<Forbidden>() {
            true => format!(
                "Its upstream, {host}, is a private address. The operator can allow it in gateway.allow_upstreams."
            ),
            false => format!("The name of its upstream, {host}, does not lead to any address."),
        })
    }
}
