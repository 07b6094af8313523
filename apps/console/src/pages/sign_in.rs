//! The form that takes an API key.

use farebox_kit::ApiError;
use maud::html;

use crate::{layout::Page, visit::Visit};

pub async fn sign_in(_: Visit) -> Result<Page, ApiError> {
    let body = html! {
        section.narrow {
            form method="post" {
                label.wide { span { "API key" } input type="password" name="key" required autocomplete="current-password" placeholder="fbx_…"; }
                button { "Sign in" }
            }
            p.muted { "The operator gives each org its first key. The operator's own is in " code { "admin.key" } ", in the data folder." }
        }
    };
    Ok(Page::new("Sign in", body))
}
