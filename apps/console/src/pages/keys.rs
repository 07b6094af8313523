//! The API keys on the Buying page.

use maud::{Markup, html};
use serde_json::Value;

use crate::{
    form::submit::CREATE_KEY,
    layout::{older, table, time},
    visit::{Visit, items, text},
};

fn can(key: &Value) -> &'static str {
    match (key["readOnly"] == true, key["payOnly"] == true) {
        (true, _) => "Only read",
        (_, true) => "Pay and read",
        _ => "Everything",
    }
}

/// Only a key that can do everything can make another.
fn is_full(key: &Value) -> bool {
    key["revokedAt"].is_null() && key["readOnly"].is_null() && key["payOnly"].is_null()
}

fn revoking(key: &Value, is_own: bool, all: &[Value]) -> String {
    let mut question =
        format!("Revoke the key “{}”? Whatever uses it stops at once.", text(&key["name"]));
    if is_own {
        question += " You are signed in with this key, and will be signed out.";
    }
    if is_full(key) && all.iter().filter(|key| is_full(key)).count() == 1 {
        question += " It is your last key that can do everything. Without it you are locked out, and only the operator can give you another.";
    }
    question
}

pub fn section(visit: &Visit, keys: &Value) -> Markup {
    let (all, form) = (items(&keys["keys"]), visit.form(CREATE_KEY));
    let row = |key: &Value| {
        let is_own = visit.caller.as_ref().is_some_and(|caller| key["id"] == caller.key_id);
        let revoke = visit
            .form("delete_iam_keys_by_id")
            .with("id", text(&key["id"]))
            .asking(revoking(key, is_own, all));
        [
            html! { (text(&key["name"])) @if is_own { " " span.badge { "signed in" } } br; code.muted { (text(&key["id"])) } },
            html! { (can(key)) },
            time(&key["createdAt"]),
            html! { @if key["revokedAt"].is_null() { (revoke.button("Revoke")) } @else { span.muted { "Revoked" } } },
        ]
    };
    html! {
        section {
            h2 { "API keys" }
            (table(["Key", "Can do", "Created", "End it"], all, "You have none.", row))
            (older(visit, "keys", keys))
            (form.render("Create the key", html! { (form.required("name")) (form.optional("can")) }))
            p.muted { "Give an agent a key that can pay and read, and a colleague who keeps the books one that can only read." }
        }
    }
}
