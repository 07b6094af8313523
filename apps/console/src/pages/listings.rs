//! A publisher's listings and wallets.

use farebox_kit::ApiError;
use futures_util::future::try_join_all;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    form::submit::CREATE_LISTING,
    layout::{Page, code, money_range, older, plain, short, table, time},
    visit::{Visit, items, text},
};

pub async fn listings(visit: Visit) -> Result<Page, ApiError> {
    let (listings, wallets) = tokio::try_join!(
        read_checked(&visit),
        visit.call("get_wallets", json!({"limit": 100, "cursor": visit.asked("wallets")})),
    )?;
    let (rows, add) = (items(&wallets["wallets"]), visit.form("post_wallets"));
    let body = html! {
        section {
            h2 { "Your listings" }
            (table(["Listing", "Kind", "Price", "State"], items(&listings["listings"]), "You have listed nothing yet.", |listing| row(&visit, listing)))
            (older(&visit, "listings", &listings))
        }
        section #new {
            h2 { "List something" }
            @if rows.is_empty() { p.muted { "First add a wallet below, to be paid at." } } @else { (create(&visit, rows)) }
        }
        section #wallets {
            h2 { "Wallets" }
            (table(["Address", "Added", "Remove it"], rows, "You have none yet.", |wallet| wallet_row(&visit, wallet)))
            (older(&visit, "wallets", &wallets))
            (add.render("Add the wallet", add.required("address")))
        }
    };
    Ok(Page::new("Listings", body))
}

/// A page of listings, each with its `check`.
pub async fn read_checked(visit: &Visit) -> Result<Value, ApiError> {
    let mut page = visit
        .call("get_marketplace_listings", json!({"limit": 25, "cursor": visit.asked("listings")}))
        .await?;
    let listings = page["listings"].as_array_mut().into_iter().flatten();
    try_join_all(listings.map(|listing| add_check(visit, listing)).collect::<Vec<_>>()).await?;
    Ok(page)
}

pub async fn add_check(visit: &Visit, listing: &mut Value) -> Result<(), ApiError> {
    listing["check"] =
        visit.call("get_marketplace_listings_by_id_check", json!({"id": listing["id"]})).await?;
    Ok(())
}

/// Whether a listing can be bought, and why not.
pub fn state(listing: &Value) -> Markup {
    html! {
        @if listing["check"]["buyable"] == true {
            span.badge.good { "On sale" }
            @if listing["private"] == true { " " span.badge { "hidden" } }
        } @else {
            span.badge.bad { "Cannot be bought" }
            @for problem in items(&listing["check"]["problems"]) { p.problem { (text(problem)) } }
        }
    }
}

pub fn wallet_options(wallets: &[Value]) -> Vec<(&str, String)> {
    wallets.iter().map(|wallet| (text(&wallet["id"]), short(text(&wallet["address"])))).collect()
}

fn row(visit: &Visit, listing: &Value) -> [Markup; 4] {
    let (id, name) = (text(&listing["id"]), text(&listing["name"]));
    let reprice = visit.form("patch_marketplace_listings_by_id").with("id", id).showing(listing);
    let can_edit = visit.caller.as_ref().is_some_and(|caller| !caller.pay_only);
    [
        html! { a href={ "/console/listings/" (id) } { strong { (name) } } br; code.muted { (text(&listing["url"])) } },
        plain(&listing["kind"]),
        html! {
            @if !["route", "tool", "bundle"].contains(&text(&listing["kind"])) {
                span.muted { "By use" }
            } @else if can_edit {
                div.inline { (reprice.render("Reprice", reprice.labelled("price", &format!("Price of {name}, USD")))) }
                @if listing["priceRange"] != listing["price"] { span.muted { "By route: " (money_range(&listing["priceRange"])) } }
            } @else {
                (money_range(&listing["priceRange"]))
            }
        },
        state(listing),
    ]
}

fn wallet_row(visit: &Visit, wallet: &Value) -> [Markup; 3] {
    let question = format!(
        "Delete the wallet {}? A listing that is paid to it cannot be bought until you choose another wallet for it.",
        text(&wallet["address"])
    );
    let delete =
        visit.form("delete_wallets_by_id").with("id", text(&wallet["id"])).asking(question);
    [code(&wallet["address"]), time(&wallet["createdAt"]), delete.button("Delete")]
}

fn create(visit: &Visit, wallets: &[Value]) -> Markup {
    let form = visit.form(CREATE_LISTING);
    let fields = html! {
        (form.required("name")) (form.required("price")) (form.optional("kind")) (form.choice("wallet", &wallet_options(wallets)))
        (form.required("upstream")) (form.optional("secretHeader")) (form.optional("private")) (form.optional("description"))
    };
    form.render("Create the listing", fields)
}
