//! What is on sale, for anyone.

use farebox_kit::{ApiError, words};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{filtered, snippets};
use crate::{
    layout::{Page, money, money_range},
    visit::{Visit, items, text},
};

const PAGE: u64 = 20;

pub async fn catalogue(visit: Visit) -> Result<Page, ApiError> {
    let offset =
        visit.asked("offset").and_then(|offset| offset.parse::<u32>().ok()).map_or(0, u64::from);
    let query = visit.asked("query").unwrap_or_default();
    let (found, metered) = tokio::join!(
        visit.call(
            "get_discovery_resources",
            json!({"query": query, "limit": PAGE, "offset": offset})
        ),
        visit.call("get_metering_prices", json!({})),
    );
    let ((found, refused), metered) = (filtered(found)?, metered?);
    let matches = |listing: &&Value| {
        let known =
            words::fold(&format!("{} {}", text(&listing["name"]), text(&listing["description"])));
        query.split_whitespace().all(|word| known.contains(&words::wanted(word)))
    };
    // Discovery has the models.
    let unlisted = items(&metered["prices"]).iter().filter(|listing| listing["kind"] != "model");
    let metered: Vec<_> = unlisted.filter(matches).collect();
    let (total, form) =
        (found["pagination"]["total"].as_u64().unwrap_or(0), visit.filter(refused.as_ref()));
    let count = total + metered.len() as u64;
    let body = html! {
        search { (form.render("Search", form.optional("query"))) }
        p.muted role="status" { @match count { 0 => "No listing matches.", 1 => "1 listing", _ => { (count) " listings" } } }
        @for resource in items(&found["items"]) {
            @let (kind, price) = kind_and_price(resource);
            (card(&resource["metadata"], kind, price, &resource["resource"], snippets::for_resource(resource, &visit.context.public_url)))
        }
        @for listing in metered.into_iter().filter(|_| offset == 0) {
            (card(listing, text(&listing["kind"]), metered_price(listing), &listing["url"], snippets::for_metered(listing, &visit.context.public_url)))
        }
        @if total > offset + PAGE {
            p { a href=(visit.link(&visit.path, "offset", &(offset + PAGE).to_string())) { "More →" } }
        }
    };
    Ok(Page::new("Catalogue", body).refusing(refused.as_ref()))
}

fn kind_and_price(resource: &Value) -> (&'static str, Markup) {
    let (about, model) = (&resource["metadata"], &resource["metadata"]["model"]);
    if model.is_object() {
        let (input, output) = (money(&model["inputPerMillion"]), money(&model["outputPerMillion"]));
        return ("model", html! { (input) " in, " (output) " out, for a million tokens" });
    }
    let price = html! {
        @if resource["accepts"][0]["scheme"] == "upto" { "Up to " }
        @if about["price"] == "0.00" { "Free" } @else { (money_range(&about["priceRange"])) " a call" }
    };
    (if resource["type"] == "mcp" { "MCP tool" } else { "API" }, price)
}

fn metered_price(listing: &Value) -> Markup {
    html! {
        @match text(&listing["kind"]) {
            "bundle" => { (money(&listing["price"])) " for " (listing["credits"]) " credits" }
            "rpc" => "Credits, by method",
            _ => "Any amount from $0.50",
        }
    }
}

fn card(
    about: &Value,
    kind: &str,
    price: Markup,
    url: &Value,
    snippets: Vec<(String, String)>,
) -> Markup {
    html! {
        section.listing {
            div.heading { h2 { (text(&about["name"])) " " span.badge { (kind) } } strong { (price) } }
            p.muted { "From " (about["publisher"].as_str().unwrap_or("the operator")) }
            @if let Some(description) = about["description"].as_str() { p { (description) } }
            p { @if kind == "API" { a href=(text(url)) { code { (text(url)) } } } @else { code.muted { (text(url)) } } }
            @for (route, price) in ["pathPrices", "methodPrices"].iter().filter_map(|list| about[list].as_object()).flatten() {
                p { code { (route) } " " @if price == "0.00" { "Free" } @else { (money(price)) } }
            }
            details {
                summary { "Code that pays for it" }
                @for (title, code) in snippets { h3 { (title) } pre tabindex="0" { code { (code) } } }
            }
        }
    }
}
