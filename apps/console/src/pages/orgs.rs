//! The operator's pages for orgs: all of them, and one.

use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{audit, filtered, listings};
use crate::{
    form::submit::{AS_ORG, CREATE_KEY},
    layout::{Page, badge, balance_figures, code, figures, money_range, older, table, time},
    visit::{Visit, items, text},
};

const EDIT: &str = "patch_iam_orgs_by_id";

pub async fn orgs(visit: Visit) -> Result<Page, ApiError> {
    let asked = json!({"query": visit.asked("query"), "cursor": visit.asked("orgs")});
    let (found, refused) = filtered(visit.call("get_iam_orgs", asked).await)?;
    let (search, create) = (visit.filter(refused.as_ref()), visit.form("post_iam_orgs"));
    let row = |org: &Value| {
        [
            html! {
                a href={ "/console/admin/orgs/" (text(&org["id"])) } { (text(&org["name"])) }
                @if org["suspended"] == true { " " (badge(&json!("suspended"))) }
            },
            code(&org["id"]),
            time(&org["createdAt"]),
        ]
    };
    let body = html! {
        (search.render("Search", search.optional("query")))
        section {
            (table(["Org", "Id", "Created"], items(&found["orgs"]), "No org matches.", row))
            (older(&visit, "orgs", &found))
        }
        section { h2 { "Add an org" } (create.render("Create the org", create.required("name"))) }
    };
    Ok(Page::new("Orgs", body).refusing(refused.as_ref()))
}

pub async fn org(visit: Visit) -> Result<Page, ApiError> {
    let org = visit.call("get_iam_orgs_by_id", json!({"id": visit.id()})).await?;
    let (id, name) = (text(&org["id"]), text(&org["name"]));
    let inside = visit.for_org(id);
    let (balance, listings, history) = tokio::try_join!(
        inside.call("get_ledger_balance", json!({})),
        listings::read_checked(&inside),
        audit::of_orgs(&visit, Some(id)),
    )?;
    let deposit = visit
        .form("post_ledger_deposits")
        .with("org", id)
        .asking(format!("Credit {name} with this amount? It cannot be taken back."));
    let rename = visit.form(EDIT).with("id", id).with("part", "name").showing(&org);
    let key = visit.form(CREATE_KEY).with(AS_ORG, id).with("name", "from the operator");
    let key = key.asking(format!("Make a key that can do everything for {name}? Give it only to someone who has proved that the org is theirs."));
    let row = |listing: &Value| {
        [
            html! { strong { (text(&listing["name"])) } br; code.muted { (text(&listing["url"])) } },
            money_range(&listing["priceRange"]),
            listings::state(listing),
            takedown(&visit, listing),
        ]
    };
    let body = html! {
        (figures(&balance_figures(&balance)))
        p { (code(&org["id"])) " · " a href={ "/console/statement?org=" (id) } { "Its statement" } }
        section { h2 { "Deposit" } (deposit.render("Deposit", html! { (deposit.required("amount")) (deposit.required("ref")) })) }
        section {
            h2 { "Listings" }
            (table(["Listing", "Price", "State", "What to do"], items(&listings["listings"]), "It has none.", row))
            (older(&visit, "listings", &listings))
        }
        section { h2 { "Suspension" } (suspension(&visit, &org)) }
        section { h2 { "Name and keys" } (rename.render("Rename", rename.required("name"))) (key.button("Make it a new key")) }
        section { h2 { "History" } (history) }
    };
    Ok(Page::new(name, body))
}

fn takedown(visit: &Visit, listing: &Value) -> Markup {
    let (id, name) = (text(&listing["id"]), text(&listing["name"]));
    if listing["takedown"].is_string() {
        return visit
            .form("delete_marketplace_listings_by_id_takedown")
            .with("id", id)
            .button("Put it back");
    }
    let form = visit.form("post_marketplace_listings_by_id_takedown").with("id", id);
    let form = form.asking(format!("Take “{name}” down? Its publisher sees the reason."));
    form.folded("Take down", form.render("Take it down", form.required("reason")))
}

fn suspension(visit: &Visit, org: &Value) -> Markup {
    let (name, is_suspended) = (text(&org["name"]), org["suspended"] == true);
    let form = visit
        .form(EDIT)
        .with("id", text(&org["id"]))
        .with("suspended", (!is_suspended).to_string());
    let (state, button, question) = match is_suspended {
        true => (
            "It is suspended.",
            "End the suspension",
            format!("Let {name} sell, buy and be paid out again?"),
        ),
        false => ("It is in good standing.", "Suspend", format!("Suspend {name}?")),
    };
    let form = form.asking(question);
    html! {
        p { strong { (state) } " A suspended org sells, buys and is paid out nothing. Those who have already paid it are still served, "
            "or get their money back, and you can refund any of its sales." }
        (form.render(button, form.required("reason")))
    }
}
