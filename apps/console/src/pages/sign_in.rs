//! Signing in with an API key, and signing up for one.

use axum::http::StatusCode;
use farebox_kit::{ApiError, config::Signup};
use maud::{Markup, html};

use crate::{form::submit::SIGN_UP, layout::Page, visit::Visit};

fn key_form(visit: &Visit, action: &str) -> Markup {
    html! {
        section.narrow {
            form method="post" action=(action) {
                div.field.wide {
                    label { span { "API key" } input type="password" name="key" required autocomplete="current-password" placeholder="fbx_…"; }
                }
                button { "Sign in" }
            }
            p.muted {
                @if visit.context.config.signup == Signup::Open { "Have no key? " a href="/console/sign-up" { "Sign up" } ". " }
                @else { "The operator gives each org its first key. " }
                "The operator's own is in " code { "admin.key" } ", in the data folder."
            }
        }
    }
}

pub async fn sign_in(visit: Visit) -> Result<Page, ApiError> {
    Ok(Page::new("Sign in", key_form(&visit, &visit.here())))
}

/// The answer to a form that is sent after its sign-in has ended.
pub fn signed_out(visit: &Visit) -> Page {
    let body = html! {
        p.banner.bad role="alert" {
            strong { "Not done. " } "Your sign-in had ended. Sign in to go back to that page, and send the form again."
        }
        (key_form(visit, &visit.sign_in_link()))
    };
    Page::new("Sign in", body).with_status(StatusCode::FORBIDDEN)
}

pub async fn sign_up(visit: Visit) -> Result<Page, ApiError> {
    let stranger = Visit { caller: None, ..visit.clone() };
    let form = stranger.form(SIGN_UP);
    let body = html! {
        section.narrow {
            @if visit.context.config.signup == Signup::Open {
                (form.render("Sign up", form.labelled("name", "Your name, or your company's")))
                p.muted { "Buyers see this name beside what you sell. You get an API key, which is also how you sign in." }
            } @else {
                "Sign-up is closed here. Ask the operator for an API key."
            }
        }
    };
    Ok(Page::new("Sign up", body))
}
