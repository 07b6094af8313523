//! The frame of every page, and the pieces that pages share.

use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use farebox_kit::{ApiError, config::Signup, identity};
use maud::{DOCTYPE, Markup, html};
use serde_json::Value;

use crate::{
    form::{problem::Problem, submit},
    session::{self, NOTICE_COOKIE},
    visit::{Visit, cookie, text},
};

/// Anyone has the first, and only the operator the last three.
const TABS: [(&str, &str); 9] = [
    ("/console", "Catalogue"),
    ("/console/selling", "Selling"),
    ("/console/listings", "Listings"),
    ("/console/buying", "Buying"),
    ("/console/receipts", "Receipts"),
    ("/console/statement", "Statement"),
    (identity::HEALTH_PAGE, "Admin"),
    ("/console/admin/orgs", "Orgs"),
    ("/console/admin/audit", "Audit"),
];

pub struct Page {
    title: String,
    body: Markup,
    status: StatusCode,
    /// Where the browser goes on to at once.
    leaves_for: Option<String>,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, status: StatusCode::OK, leaves_for: None }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// For a page whose filter was refused, if it was.
    pub fn refusing(self, error: Option<&ApiError>) -> Self {
        let status = error.map_or(self.status, |error| error.status);
        self.with_status(status)
    }

    /// Our policy keeps a form from redirecting to another site, so a page does that in its place.
    pub fn leaving(title: &str, url: &str) -> Self {
        let body = html! { section.narrow { a href=(url) { "Go on" } } };
        Self { leaves_for: Some(url.to_owned()), ..Self::new(title, body) }
    }

    pub fn respond(self, visit: &Visit) -> Response {
        let done = cookie(&visit.headers, NOTICE_COOKIE);
        let banner = html! {
            @if let Some(error) = &visit.refusal {
                p.banner.bad role="alert" {
                    strong { @if error.status.is_server_error() { "This may not have been done. " } @else { "Not done. " } }
                    (Problem::of(error).with_labels())
                }
            } @else if let Some(notice) = done.and_then(submit::notice).filter(|_| visit.form.is_none()) {
                p.banner.good role="status" { (notice) }
            }
        };
        let status = visit.refusal.as_ref().map_or(self.status, |error| error.status);
        let mut response = frame(Some(visit), status, &self.title, html! { (banner) (self.body) });
        let refresh = self.leaves_for.and_then(|url| format!("0; url={url}").try_into().ok());
        response.headers_mut().extend(refresh.map(|refresh| (header::REFRESH, refresh)));
        if let Some((name, ended)) = done.map(|_| visit.cookie(NOTICE_COOKIE, "")) {
            response.headers_mut().append(name, ended);
        }
        response
    }
}

pub fn failure(visit: Option<&Visit>, error: &ApiError) -> Response {
    // A form that was refused may also have been for a page that is gone.
    let error = visit.and_then(|visit| visit.refusal.as_ref()).unwrap_or(error);
    frame(visit, error.status, error.status.canonical_reason().unwrap_or("Error"), problem(error))
}

pub fn problem(error: &ApiError) -> Markup {
    html! { p.banner.bad role="alert" { (Problem::of(error).with_labels()) } }
}

fn frame(visit: Option<&Visit>, status: StatusCode, title: &str, body: Markup) -> Response {
    let (path, caller) =
        (visit.map_or("", |visit| &visit.path), visit.and_then(|visit| visit.caller.as_ref()));
    let tabs = &TABS
        [..caller.map_or(1, |caller| if caller.super_admin { TABS.len() } else { TABS.len() - 3 })];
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
                        a href="/docs" { "API" }
                    }
                    @if let Some(visit) = visit.filter(|_| caller.is_some()) {
                        form.account method="post" action="/console/sign-out" {
                            input type="hidden" name="csrf" value=(visit.csrf());
                            span.muted { (visit.org_name) }
                            button.quiet { "Sign out" }
                        }
                    } @else {
                        p.account {
                            @if visit.is_some_and(|visit| visit.context.config.signup == Signup::Open) { a href="/console/sign-up" { "Sign up" } }
                            a href=(session::SIGN_IN) { "Sign in" }
                        }
                    }
                }
                main {
                    h1 { (title) }
                    @if caller.is_some_and(|caller| caller.suspended) {
                        p.banner.bad { "The operator has suspended this org. It can read and refund, and cannot sell, buy or be paid out." }
                    } @else if let Some(caller) = caller.filter(|caller| caller.pay_only) {
                        p.banner.plain { "You are signed in with a key that can only " @if !caller.read_only { "pay and " } "read." }
                    }
                    (body)
                }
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

/// A balance leaves out `reserved` while that is nothing.
pub fn balance_figures(balance: &Value) -> [(&'static str, Markup); 3] {
    let reserved = balance.get("reserved").cloned().unwrap_or("0.00".into());
    [
        ("Available", money(&balance["available"])),
        ("Pending", money(&balance["pending"])),
        ("Reserved", money(&reserved)),
    ]
}

pub fn figures(figures: &[(&str, Markup)]) -> Markup {
    html! { dl.figures { @for (name, figure) in figures { div { dt { (name) } dd { (figure) } } } } }
}

/// Text, or a number.
pub fn plain(value: &Value) -> Markup {
    html! { @if value.is_number() { (value) } @else { (text(value)) } }
}

pub fn money(amount: &Value) -> Markup {
    html! { @if let Some(amount) = amount.as_str() { span.money { @if let Some(loss) = amount.strip_prefix('-') { "−$" (loss) } @else { "$" (amount) } } } @else { span.muted { "—" } } }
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
    let bad = ["owed", "down", "rejected", "uncollectable", "in_doubt", "unserved", "suspended"]
        .contains(&text(status));
    html! { span.badge.good[good].bad[bad] { (text(status).replace('_', " ")) } }
}
