//! Forms. Each is one operation, and its fields are that operation's input.

use axum::response::{IntoResponse, Redirect, Response};
use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Map, Value};

use crate::{session, visit::Visit};

/// The operation whose answer holds a secret, which is shown in place of a redirect.
pub const CREATE_KEY: &str = "post_iam_keys";

/// The operations that a form may call, and what the page then says.
const ACTIONS: [(&str, &str); 12] = [
    ("post_wallets", "The wallet is added."),
    ("post_marketplace_listings", "The listing is live."),
    ("patch_marketplace_listings_by_id", "The price is changed."),
    ("delete_marketplace_listings_by_id", "The listing is deleted."),
    ("post_x402_settlements_by_id_refunds", "The refund is made."),
    ("post_ledger_payouts", "The payout is requested, and its money is held."),
    ("post_ledger_payouts_by_id_decision", "The payout is decided."),
    ("post_x402_budgets", "The budget is set."),
    ("delete_x402_budgets_by_subject", "The budget is removed."),
    (CREATE_KEY, ""),
    ("delete_iam_keys_by_id", "The key is revoked."),
    ("post_x402_doubts_by_id_resolution", "The payment is resolved."),
];

pub fn notice(operation: &str) -> Option<&'static str> {
    ACTIONS.iter().find(|(name, _)| *name == operation).map(|(_, notice)| *notice)
}

/// One form on a page.
pub struct Form<'a> {
    visit: &'a Visit,
    operation: &'static str,
    /// The field that says which thing it is about, and its value.
    about: Option<(&'static str, &'a str)>,
}

impl Visit {
    pub fn form<'a>(
        &'a self,
        operation: &'static str,
        about: Option<(&'static str, &'a str)>,
    ) -> Form<'a> {
        Form { visit: self, operation, about }
    }

    /// Carries out a posted form. None means that the page is to be shown.
    pub async fn submit(&mut self) -> Option<Response> {
        self.form.as_ref()?;
        let operation = self.posted("operation").to_owned();
        self.outcome = Some(match self.path == session::SIGN_IN {
            true => match self.sign_in().await {
                Ok(response) => return Some(response),
                Err(error) => Err(error),
            },
            false => self.carry_out(&operation).await,
        });
        let is_done = matches!(self.outcome, Some(Ok(_))) && operation != CREATE_KEY;
        is_done.then(|| Redirect::to(&self.link(&self.path, "done", &operation)).into_response())
    }

    async fn carry_out(&self, operation: &str) -> Result<Value, ApiError> {
        self.check_form()?;
        notice(operation).ok_or_else(|| ApiError::not_found("form"))?;
        let fields = self.spec(operation)?.fields();
        let typed = fields
            .iter()
            .map(|field| (field, self.posted(&field.name).trim()))
            .filter(|(_, text)| !text.is_empty());
        let input: Map<_, _> =
            typed.map(|(field, text)| (field.name.clone(), field.value_of(text))).collect();
        self.call(operation, input.into()).await
    }
}

impl Form<'_> {
    /// What was typed, if this is the form that has just been refused.
    fn value<'v>(&'v self, name: &str, fresh: &'v str) -> &'v str {
        let visit = self.visit;
        let is_this = visit.posted("operation") == self.operation
            && self.about.is_none_or(|(name, value)| visit.posted(name) == value);
        if is_this && matches!(visit.outcome, Some(Err(_))) { visit.posted(name) } else { fresh }
    }

    pub fn render(&self, button: &str, fields: Markup) -> Markup {
        let is_removal = self.operation.starts_with("delete");
        html! {
            form method="post" action=(self.visit.link(&self.visit.path, "done", "")) {
                input type="hidden" name="csrf" value=(self.visit.csrf());
                input type="hidden" name="operation" value=(self.operation);
                @if let Some((name, value)) = self.about { input type="hidden" name=(name) value=(value); }
                (fields)
                button.danger[is_removal] { (button) }
            }
        }
    }

    /// A removal, behind a second click.
    pub fn confirmed(&self, verb: &str) -> Markup {
        html! { details.confirm { summary { (verb) } (self.render(&format!("Yes, {}", verb.to_lowercase()), html! {})) } }
    }

    /// A `ref` that stays the same if the form is sent twice.
    pub fn reference(&self) -> Markup {
        html! { input type="hidden" name="ref" value=(self.value("ref", &farebox_kit::ids::new_id("console"))); }
    }

    pub fn text(&self, name: &str, label: &str, example: &str, required: bool) -> Markup {
        html! { label.wide { span { (label) } input name=(name) value=(self.value(name, "")) placeholder=(example) required[required]; } }
    }

    pub fn amount(&self, name: &str, label: &str, fresh: &str, required: bool) -> Markup {
        html! { label.amount { span { (label) } input name=(name) value=(self.value(name, fresh)) inputmode="decimal" required[required]; } }
    }

    pub fn choice<'o>(
        &self,
        name: &str,
        label: &str,
        options: impl IntoIterator<Item = (&'o str, String)>,
    ) -> Markup {
        select(name, label, self.value(name, ""), options)
    }
}

pub fn select<'o>(
    name: &str,
    label: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (&'o str, String)>,
) -> Markup {
    html! {
        label {
            span { (label) }
            select name=(name) { @for (value, text) in options { option value=(value) selected[value == chosen] { (text) } } }
        }
    }
}
