//! One listing, in full.

use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::listings::{add_check, state, wallet_options};
use crate::{
    form::{fields, submit::WAS},
    layout::{Page, code, plain, time},
    visit::{Visit, items, text},
};

const EDIT: &str = "patch_marketplace_listings_by_id";
const ALL: &str = "route tool bundle rpc model topup";
const SERVED: &str = "route tool rpc model";

/// Each group's heading, and its fields with the kinds of listing that have them.
#[rustfmt::skip]
const GROUPS: [(&str, &[(&str, &str)]); 4] = [
    ("What buyers see", &[
        ("name", ALL), ("slug", "route tool"), ("private", ALL), ("description", ALL), ("tags", "route tool model"),
        ("inputSchema", "route tool"), ("outputExample", "route tool"),
    ]),
    ("Price", &[
        ("price", "route tool bundle"), ("credits", "bundle"), ("scheme", "route model"), ("accessSeconds", "route"),
        ("inputPerMillion", "model"), ("outputPerMillion", "model"), ("cachedInputPerMillion", "model"), ("cacheWritePerMillion", "model"),
        ("methodPrices", "route"), ("pathPrices", "route"), ("freePaths", "route"), ("weights", "rpc"),
    ]),
    ("Payment", &[
        ("wallet", ALL), ("flow", "route tool"), ("signedQuotes", ALL), ("signedReceipts", ALL), ("rails", ALL),
        ("splits", "route tool bundle rpc model"),
    ]),
    ("Upstream", &[
        ("upstream", SERVED), ("serviceUrl", "route"), ("secretHeader", SERVED), ("passAuthorization", "route"), ("passCors", "route"),
        ("maxBodyBytes", "route"), ("upstreamModel", "model"), ("maxOutputTokens", "model"), ("limitField", "model"), ("allowFields", "model"),
    ]),
];

pub async fn listing(visit: Visit) -> Result<Page, ApiError> {
    let (mut listing, wallets) = tokio::try_join!(
        visit.call("get_marketplace_listings_by_id", json!({"id": visit.id()})),
        visit.call("get_wallets", json!({"limit": 500})),
    )?;
    add_check(&visit, &mut listing).await?;
    let (id, name) = (text(&listing["id"]), text(&listing["name"]));
    let partners: Vec<_> = listing["splits"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(org, part)| (json!(org), part))
        .collect();
    let names = visit.org_names(partners.iter().map(|(org, _)| org).collect()).await?;
    // An empty secret header is otherwise one that stays as it is.
    let forget = visit.form(EDIT).with("id", id).with("part", "secret");
    let passes = if listing["accessSeconds"].is_null() {
        ""
    } else {
        " Passes that buyers have paid for end with it, so refund those first."
    };
    let delete = visit
        .form("delete_marketplace_listings_by_id")
        .with("id", id)
        .asking(format!("Delete “{name}”? It cannot be brought back.{passes}"));
    let body = html! {
        section {
            dl.facts {
                dt { "State" } dd { (state(&listing)) }
                dt { "Sold at" } dd { (code(&listing["url"])) }
                @if listing["tool"].is_string() { dt { "Called" } dd { (code(&listing["tool"])) } }
                dt { "Id" } dd { (code(&listing["id"])) }
                dt { "Changed" } dd { (time(&listing["updatedAt"])) }
                @for (org, percent) in &partners { dt { "Partner" } dd { (names.of(org)) ", " (plain(percent)) "%" } }
                @if listing["secretHeaderName"].is_string() {
                    dt { "Secret header" }
                    dd { (code(&listing["secretHeaderName"])) " is sent, and its value is never shown."
                        (forget.render("Stop sending it", html! { input type="hidden" name={ (WAS) "secretHeader" } value="set"; })) }
                }
            }
            p { a href={ "/console/receipts?role=payee&listing=" (id) } { "Its receipts" } }
        }
        section { (terms(&visit, &listing, items(&wallets["wallets"]))) }
        (delete.button("Delete the listing"))
    };
    Ok(Page::new(name, body))
}

/// A form, or for a key that can change nothing, the same terms as text.
fn terms(visit: &Visit, listing: &Value, wallets: &[Value]) -> Markup {
    let form =
        visit.form(EDIT).with("id", text(&listing["id"])).with("part", "terms").showing(listing);
    let mut wallets = wallet_options(wallets);
    if wallets.iter().all(|(id, _)| listing["wallet"] != *id) {
        wallets.insert(0, (text(&listing["wallet"]), "A deleted wallet".into()));
    }
    let groups = GROUPS.map(|(heading, all)| {
        let own =
            all.iter().filter(|(_, kinds)| kinds.split(' ').any(|kind| listing["kind"] == kind));
        (heading, own.filter_map(|(name, _)| fields::find(name)).collect::<Vec<_>>())
    });
    if visit.caller.as_ref().is_some_and(|caller| caller.pay_only) {
        let shown = groups
            .iter()
            .flat_map(|(_, fields)| fields)
            .map(|field| (field.label, field.show(&listing[field.name])));
        return html! { dl.facts { @for (label, value) in shown.filter(|(_, it)| !it.is_empty()) { dt { (label) } dd { (value) } } } };
    }
    let fields = html! {
        @for (heading, fields) in groups.iter().filter(|(_, fields)| !fields.is_empty()) {
            fieldset {
                legend { (heading) }
                @for field in fields { @if field.name == "wallet" { (form.choice("wallet", &wallets)) } @else { (form.optional(field.name)) } }
            }
        }
    };
    form.render("Save the changes", fields)
}
