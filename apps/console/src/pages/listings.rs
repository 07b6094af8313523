//! A publisher's listings and wallets.

use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    layout::{Page, code, money_range, older, plain, short, table, time},
    visit::{Visit, items, text},
};

pub async fn listings(visit: Visit) -> Result<Page, ApiError> {
    let (listings, wallets) = tokio::try_join!(
        visit.call(
            "get_marketplace_listings",
            json!({"limit": 25, "cursor": visit.asked("listings")})
        ),
        visit.call("get_wallets", json!({"cursor": visit.asked("wallets")})),
    )?;
    let (rows, add) = (items(&wallets["wallets"]), visit.form("post_wallets", None));
    let body = html! {
        section {
            h2 { "On sale" }
            (table(["Listing", "Kind", "Price", "Stop selling"], items(&listings["listings"]), "You have listed nothing yet.", |listing| row(&visit, listing)))
            (older(&visit, "listings", &listings))
        }
        section {
            h2 { "List something" }
            @if rows.is_empty() { p.muted { "First add a wallet below, to be paid at." } } @else { (create(&visit, rows)) }
        }
        section {
            h2 { "Wallets" }
            (table(["Address", "Added"], rows, "You have none yet.", |wallet| [code(&wallet["address"]), time(&wallet["createdAt"])]))
            (older(&visit, "wallets", &wallets))
            (add.render("Add the wallet", add.text("address", "EVM or Solana address", "0x…", true)))
        }
    };
    Ok(Page::new("Listings", body))
}

fn row(visit: &Visit, listing: &Value) -> [Markup; 4] {
    let about = Some(("id", text(&listing["id"])));
    let reprice = visit.form("patch_marketplace_listings_by_id", about);
    let label = format!("Price of {}, USD", text(&listing["name"]));
    [
        html! { strong { (text(&listing["name"])) } br; code.muted { (text(&listing["url"])) } },
        plain(&listing["kind"]),
        html! {
            @if ["route", "tool", "bundle"].contains(&text(&listing["kind"])) {
                div.inline { (reprice.render("Reprice", reprice.amount("price", &label, text(&listing["price"]), true))) }
                @if listing["priceRange"] != listing["price"] { span.muted { "By route: " (money_range(&listing["priceRange"])) } }
            } @else {
                span.muted { "By use" }
            }
        },
        visit.form("delete_marketplace_listings_by_id", about).confirmed("Delete"),
    ]
}

fn create(visit: &Visit, wallets: &[Value]) -> Markup {
    let form = visit.form("post_marketplace_listings", None);
    let fields = html! {
        (form.text("name", "Name", "Forecasts", true))
        (form.amount("price", "Price, USD", "", true))
        (form.choice("kind", "Kind", [("route", "An API".into()), ("tool", "A tool on an MCP server".into())]))
        (form.choice("wallet", "Paid to", wallets.iter().map(|wallet| (text(&wallet["id"]), short(text(&wallet["address"]))))))
        (form.text("upstream", "Upstream URL", "https://api.example.com", true))
        (form.text("description", "Description, optional", "", false))
    };
    form.render("Create the listing", fields)
}
