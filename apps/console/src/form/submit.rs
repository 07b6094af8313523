//! Carries out a posted form.

use axum::{http::StatusCode, response::Response};
use farebox_kit::{ApiError, ids};
use maud::{Markup, html};
use serde_json::{Map, Value};

use super::{
    fields::{self, Widget},
    fingerprint,
    once::{AGAIN, Sent},
};
use crate::{
    layout::{Page, code},
    visit::{Visit, text},
};

/// What to ask before doing it, and the field that says that the visitor has agreed.
pub const QUESTION: &str = "question";
const AGREED: &str = "agreed";
/// The org that the operator is acting for.
pub const AS_ORG: &str = "as";
/// The start of the name of a field that holds another's [`fingerprint`].
pub const WAS: &str = "was.";

pub const SIGN_UP: &str = "post_iam_signups";
pub const CREATE_KEY: &str = "post_iam_keys";
pub const CREATE_LISTING: &str = "post_marketplace_listings";
pub const APPROVE: &str = "post_x402_vouchers";

/// Whether doing an action twice has the effect of doing it once.
#[derive(Clone, Copy, PartialEq)]
enum Twice {
    Harmless,
    Doubles,
}

/// The operations that a form may call, and what the next page then says.
#[rustfmt::skip]
const ACTIONS: &[(&str, Twice, &str)] = &[
    (SIGN_UP, Twice::Doubles, "Your org is created."),
    ("post_iam_orgs", Twice::Doubles, "The org is created."),
    ("patch_iam_orgs_by_id", Twice::Harmless, "The org is changed."),
    (CREATE_KEY, Twice::Doubles, "The key is created."),
    ("delete_iam_keys_by_id", Twice::Harmless, "The key is revoked."),
    ("post_wallets", Twice::Harmless, "The wallet is added."),
    ("delete_wallets_by_id", Twice::Harmless, "The wallet is deleted."),
    (CREATE_LISTING, Twice::Doubles, "The listing is created."),
    ("patch_marketplace_listings_by_id", Twice::Harmless, "The listing is changed."),
    ("delete_marketplace_listings_by_id", Twice::Harmless, "The listing is deleted."),
    ("post_marketplace_listings_by_id_takedown", Twice::Harmless, "The listing is taken down."),
    ("delete_marketplace_listings_by_id_takedown", Twice::Harmless, "The listing is put back."),
    ("post_ledger_deposits", Twice::Doubles, "The deposit is made."),
    ("post_ledger_payouts", Twice::Doubles, "The payout is requested, and its money is reserved."),
    ("post_ledger_payouts_by_id_decision", Twice::Harmless, "The payout is decided."),
    ("post_x402_settlements_by_id_refunds", Twice::Doubles, "The refund is made."),
    ("post_x402_budgets", Twice::Harmless, "The budget is set."),
    ("delete_x402_budgets_by_subject", Twice::Harmless, "The budget is removed."),
    ("post_x402_doubts_by_id_resolution", Twice::Harmless, "Your decision is recorded."),
    (APPROVE, Twice::Harmless, "The payment is approved."),
];

pub fn notice(operation: &str) -> Option<&'static str> {
    ACTIONS.iter().find(|(name, ..)| *name == operation).map(|(.., notice)| *notice)
}

pub fn new_reference() -> String {
    ids::new_id("console")
}

pub fn is_our_reference(reference: &str) -> bool {
    reference.starts_with("console_")
}

impl Visit {
    /// The error is to be shown on the form's own page, beside what was typed.
    pub async fn submit(&self) -> Result<Response, ApiError> {
        let action = ACTIONS.iter().find(|(name, ..)| *name == self.posted("operation"));
        let (operation, twice, _) = *action.ok_or_else(|| ApiError::not_found("form"))?;
        let acting = match operation {
            SIGN_UP => self.check_origin().map(|()| self.as_stranger()),
            _ => self.check_form().map(|()| self.for_org(self.posted(AS_ORG))),
        }?;
        let input = self.input(operation)?;
        if !self.posted(QUESTION).is_empty() && self.posted(AGREED).is_empty() {
            return Ok(self.confirmation().respond(self));
        }
        let sender =
            acting.caller.as_ref().map(|it| [it.scope(), it.client()].concat()).unwrap_or_default();
        let sent = match twice {
            Twice::Harmless => Sent::Done(acting.call(operation, input).await?),
            Twice::Doubles => acting.call_once(&sender, operation, input).await?,
        };
        match sent {
            Sent::Done(answer) => self.after(operation, &answer).await,
            unsent => Ok(self.repeat(operation, matches!(unsent, Sent::Repeat)).respond(self)),
        }
    }

    /// An edit sends the fields that were changed, and any other form those that are filled in.
    fn input(&self, operation: &str) -> Result<Value, ApiError> {
        let mut input = Map::new();
        for field in self.spec(operation)?.fields() {
            let typed = fields::tidy(self.posted(&field.name));
            let is_sent = match self.posted(&format!("{WAS}{}", field.name)) {
                "" => !typed.is_empty(),
                was => was != fingerprint(&typed),
            };
            if is_sent {
                let own = fields::find(&field.name)
                    .filter(|own| !matches!(own.widget, Widget::Choice(_)));
                input.insert(
                    field.name.clone(),
                    own.map_or(Ok(field.value_of(&typed)), |own| own.read(&typed))?,
                );
            }
        }
        match self.posted("can") {
            "pay" => input.insert("payOnly".into(), true.into()),
            "read" => input.insert("readOnly".into(), true.into()),
            _ => None,
        };
        match operation.starts_with("patch") && input.keys().all(|name| name == "id") {
            true => Err(ApiError::invalid("you have changed nothing")),
            false => Ok(input.into()),
        }
    }

    async fn after(&self, operation: &str, answer: &Value) -> Result<Response, ApiError> {
        let done = notice(operation).unwrap_or_default();
        Ok(match (operation, answer["apiKey"].as_str()) {
            (SIGN_UP, Some(key)) => {
                // The key is shown even if it cannot be signed in with just now.
                let cookie = self.open_session(key).await.ok().map(|(_, cookie)| cookie);
                let mut page = secret(done, answer, "/console/selling").respond(self);
                page.headers_mut().extend(cookie);
                page
            }
            (_, Some(_)) => secret(done, answer, &self.here()).respond(self),
            (APPROVE, _) => Page::leaving("Paying", text(&answer["url"])).respond(self),
            (CREATE_LISTING, _) => self.leave_with_notice(
                &format!("/console/listings/{}", text(&answer["id"])),
                operation,
            ),
            ("delete_marketplace_listings_by_id", _) => {
                self.leave_with_notice("/console/listings", operation)
            }
            _ => self.leave_with_notice(&self.here(), operation),
        })
    }

    /// The posted form again, with some fields changed, behind one button.
    fn resend(&self, button: &str, changed: &[(&str, String)]) -> Markup {
        let kept = self
            .form
            .iter()
            .flatten()
            .filter(|(name, _)| changed.iter().all(|(other, _)| other != name));
        let fields = kept
            .map(|(name, value)| (name.as_str(), value))
            .chain(changed.iter().map(|(name, value)| (*name, value)));
        html! {
            form method="post" action=(self.here()) {
                @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
                button { (button) }
                a.beside href=(self.here()) { "No, go back" }
            }
        }
    }

    fn typed_facts(&self) -> Markup {
        let filled = self
            .form
            .iter()
            .flatten()
            .filter(|(_, value)| !value.trim().is_empty() && !is_our_reference(value));
        let shown = filled.filter_map(|(name, value)| Some((fields::find(name)?, value)));
        let shown: Vec<_> = shown.filter(|(field, _)| field.widget != Widget::Secret).collect();
        html! { @if !shown.is_empty() { dl.facts { @for (field, value) in shown { dt { (field.label) } dd { (value) } } } } }
    }

    fn confirmation(&self) -> Page {
        let body = html! {
            section.narrow {
                p.question { (self.posted(QUESTION)) }
                (self.typed_facts())
                (self.resend("Yes, do it", &[(AGREED, "true".into())]))
            }
        };
        Page::new("Are you sure?", body)
    }

    /// If the outcome is unknown the `ref` stays, so that sending the same form again is safe.
    fn repeat(&self, operation: &str, is_done: bool) -> Page {
        let is_renewed = is_done && is_our_reference(self.posted("ref"));
        let changed = [(AGAIN, new_reference()), ("ref", new_reference())];
        let shows_key = [SIGN_UP, CREATE_KEY, "post_iam_orgs"].contains(&operation);
        let body = html! {
            section.narrow {
                p.question {
                    @if is_done { "You sent this form within the last hour. " (notice(operation).unwrap_or_default()) " It has not been done twice." }
                    @else { "You sent this form before, and it may have been done. Go back and look before you send it again." }
                    @if shows_key { " Its key cannot be shown again; if you missed it, make another." }
                }
                (self.typed_facts())
                (self.resend("Do it again", &changed[..1 + usize::from(is_renewed)]))
            }
        };
        Page::new("Already sent", body).with_status(StatusCode::CONFLICT)
    }
}

/// An answer that holds a key is shown in place of a redirect, since nothing keeps it.
fn secret(done: &str, answer: &Value, next: &str) -> Page {
    let body = html! {
        section.narrow {
            p.question { (done) " Copy its API key now. It is not shown again." }
            pre tabindex="0" { (code(&answer["apiKey"])) }
            p { a href=(next) { "I have copied it" } }
        }
    };
    Page::new("Your new key", body)
}
