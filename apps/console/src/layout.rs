//! The frame of every page, and the pieces that pages share.

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use farebox_kit::{ApiError, identity};
use maud::{DOCTYPE, Markup, html};
use serde_json::Value;

use crate::{
    form, session,
    visit::{Visit, text},
};

const TABS: [(&str, &str); 6] = [
    ("/console", "Catalogue"),
    ("/console/selling", "Selling"),
    ("/console/listings", "Listings"),
    ("/console/buying", "Buying"),
    ("/console/receipts", "Receipts"),
    (identity::HEALTH_PAGE, "Admin"),
];

pub struct Page {
    title: &'static str,
    body: Markup,
}

impl Page {
    pub fn new(title: &'static str, body: Markup) -> Self {
        Self { title, body }
    }

    pub fn respond(self, visit: &Visit) -> Response {
        let (status, banner) = match (&visit.outcome, visit.asked("done").and_then(form::notice)) {
            (Some(Err(error)), _) => (error.status, problem(error)),
            (None, Some(notice)) => {
                (StatusCode::OK, html! { p.banner.good role="status" { (notice) } })
            }
            _ => (StatusCode::OK, html! {}),
        };
        frame(Some(visit), status, self.title, html! { (banner) (self.body) })
    }
}

pub fn failure(visit: Option<&Visit>, error: &ApiError) -> Response {
    frame(visit, error.status, error.status.canonical_reason().unwrap_or("Error"), problem(error))
}

pub fn problem(error: &ApiError) -> Markup {
    html! { p.banner.bad role="alert" { (error.body.message) } }
}

fn frame(visit: Option<&Visit>, status: StatusCode, title: &str, body: Markup) -> Response {
    let (path, caller) =
        (visit.map_or("", |visit| &visit.path), visit.and_then(|visit| visit.caller.as_ref()));
    let tabs = &TABS[..caller.map_or(1, |caller| TABS.len() - usize::from(!caller.super_admin))];
    let current =
        tabs.iter().rfind(|(to, _)| path == *to || *to != "/console" && path.starts_with(to));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Farebox" }
                link rel="stylesheet" href="/console/style.css";
                link rel="icon" href="/console/icon.svg";
            }
            body {
                header {
                    a.brand href="/console" { img src="/console/icon.svg" alt="" width="24" height="24"; "Farebox" }
                    nav aria-label="Sections" {
                        @for tab in tabs { a href=(tab.0) aria-current=[(current == Some(tab)).then_some("page")] { (tab.1) } }
                    }
                    @if let Some((visit, caller)) = visit.zip(caller) {
                        form.account method="post" action="/console/sign-out" {
                            input type="hidden" name="csrf" value=(visit.csrf());
                            code.muted { (caller.org) }
                            button.quiet { "Sign out" }
                        }
                    } @else {
                        a.account href=(session::SIGN_IN) { "Sign in" }
                    }
                }
                main { h1 { (title) } (body) }
            }
        }
    };
    (status, Html(page.into_string())).into_response()
}

/// On a narrow screen each row becomes a card, whose cells carry their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: &[Value],
    if_empty: &str,
    cells: impl Fn(&Value) -> [Markup; N],
) -> Markup {
    html! {
        @if rows.is_empty() {
            p.muted { (if_empty) }
        } @else {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody {
                    @for row in rows {
                        tr { @for (heading, cell) in headings.iter().zip(cells(row)) { td data-label=(heading) { div { (cell) } } } }
                    }
                }
            }
        }
    }
}

/// The link to the next page of a list, whose cursor is kept in the query under `name`.
pub fn older(visit: &Visit, name: &str, list: &Value) -> Markup {
    html! { @if let Some(next) = list["next"].as_str() { p { a href=(visit.link(&visit.path, name, next)) { "Older →" } } } }
}

pub fn figures(figures: &[(&str, Markup)]) -> Markup {
    html! { dl.figures { @for (name, figure) in figures { div { dt { (name) } dd { (figure) } } } } }
}

/// Text, or a number.
pub fn plain(value: &Value) -> Markup {
    html! { @if value.is_number() { (value) } @else { (text(value)) } }
}

pub fn money(amount: &Value) -> Markup {
    html! { @if let Some(amount) = amount.as_str() { span.money { "$" (amount) } } @else { span.muted { "—" } } }
}

/// For `0.01`, or `0.01 to 0.05`.
pub fn money_range(range: &Value) -> Markup {
    html! { span.money { "$" (text(range).replace(" to ", " to $")) } }
}

pub fn code(value: &Value) -> Markup {
    html! { code { (text(value)) } }
}

/// An id or an address, with its middle left out.
pub fn short(id: &str) -> String {
    let ends = id.get(..11).zip(id.get(id.len().saturating_sub(4)..)).filter(|_| id.len() > 24);
    ends.map_or(id.to_owned(), |(start, end)| format!("{start}…{end}"))
}

pub fn time(at: &Value) -> Markup {
    html! { @if let Some(shown) = text(at).get(..19) { time datetime=(text(at)) { (shown.replace('T', " ")) " UTC" } } }
}

pub fn badge(status: &Value) -> Markup {
    let good = ["settled", "delivered", "paid", "done", "up"].contains(&text(status));
    let bad = ["owed", "down", "rejected", "uncollectable", "in_doubt", "unserved"]
        .contains(&text(status));
    html! { span.badge.good[good].bad[bad] { (text(status).replace('_', " ")) } }
}
