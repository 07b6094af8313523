//! Where a 402 page sends a visitor who would pay from their balance. Only this page's own form
//! approves a payment, so no other site can.

use farebox_kit::ApiError;
use farebox_plane::FindUpstreamRequest;
use farebox_wire::Usd;
use maud::html;
use serde_json::json;

use crate::{
    form::submit::APPROVE,
    layout::{Page, money},
    visit::{Visit, text},
};

pub async fn pay(visit: Visit) -> Result<Page, ApiError> {
    let [listing, url, max, seal] =
        ["listing", "url", "max", "seal"].map(|name| visit.asked(name).unwrap_or_default());
    let asked = FindUpstreamRequest { listing: listing.to_owned() };
    let found = visit.context.peers.marketplace.find_upstream(asked).await?;
    let price = max.parse::<Usd>().ok().filter(|_| !found.org.is_empty());
    let price =
        price.ok_or_else(|| ApiError::invalid("this link is not one that a price page gave"))?;
    let (id, org) = (json!(found.listing), json!(found.org));
    let (balance, listings, orgs) = tokio::try_join!(
        visit.call("get_ledger_balance", json!({})),
        visit.listing_names(vec![&id]),
        visit.org_names(vec![&org]),
    )?;
    let form = visit
        .form(APPROVE)
        .with("listing", listing)
        .with("url", url)
        .with("max", max)
        .with("seal", seal);
    let up_to = if visit.asked("upto").is_some() { "up to " } else { "" };
    let is_short =
        text(&balance["available"]).parse().is_ok_and(|available: Usd| available < price);
    let body = html! {
        section.narrow {
            dl.facts {
                dt { "For" } dd { strong { (listings.of(&id)) } }
                dt { "Sold by" } dd { (orgs.of(&org)) }
                dt { "At" } dd { code { (url) } }
                dt { "Price" } dd { (up_to) (money(&json!(price))) }
                dt { "Your balance" } dd { (money(&balance["available"])) }
            }
            @if is_short {
                p.banner.bad { "Your balance does not cover this. " a href="/console/buying" { "Top it up" } ", and come back." }
            }
            (form.button(&format!("Pay {up_to}${price}")))
        }
    };
    Ok(Page::new("Pay from your balance", body))
}
