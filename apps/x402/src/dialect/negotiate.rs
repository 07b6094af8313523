//! Puts a 402 together from the dialects that a listing offers and the client accepts.

use farebox_plane::rail::{Challenge, Rendering};
use farebox_wire::{
    accept_payment::{self, Choice, MULTI_RAIL, PaymentMethod},
    payment_auth::timestamp,
    quote_token::{Claims, PAYMENT_QUOTE},
};
use serde_json::{Value, json};

use super::{Dialect, Dialects, Draft, Quoted, checkout, json_body, tls_required};
use crate::claim::{
    error::{FlowError, Invalid},
    quote::Quote,
    request::PaymentRequest,
};

/// The dialects that one 402 names, best first.
struct Selection<'a> {
    dialects: Vec<&'a dyn Dialect>,
    /// The client asked for them, and gets a body that lists them.
    is_listed: bool,
    /// Only the first one's challenge is sent.
    first_only: bool,
}

impl Dialects {
    /// The 402 for a request with no payment, or with an `invalid` one.
    pub async fn challenge(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
        invalid: Option<Invalid>,
    ) -> Result<Challenge, FlowError> {
        let error = invalid.as_ref().map(|invalid| invalid.reason.as_str());
        let selection = select(self.offered(request, quote), request)?;
        let (is_listed, (payment_required, headers, body, members)) =
            (selection.is_listed, Default::default());
        let mut draft =
            Draft { request, quote, error, is_listed, payment_required, headers, body, members };
        let for_any_body = !(selection.is_listed || quote.signed)
            && selection.dialects.iter().all(|dialect| dialect.habits().is_for_any_body);
        if request.is_body_unread && !for_any_body {
            return Ok(Challenge::default());
        }
        self.fill(&mut draft, &selection).await?;
        if !(draft.payment_required.is_empty() || self.supplements.is_empty()) {
            let keys = self.tokens.keys.live().await?;
            self.supplements.iter().for_each(|it| it.add_to_challenge(&mut draft, &keys));
        }
        let (reason, message) = match &invalid {
            Some(invalid) => (invalid.reason.clone(), invalid.message.into()),
            None => (
                "payment_required".into(),
                format!(
                    "this costs {}{} USD; the terms are in the headers",
                    if quote.is_maximum { "up to " } else { "" },
                    quote.amount
                ),
            ),
        };
        let mut rendering = self.render(&mut draft, &selection);
        let wants_page = (invalid.is_none() || self.of(&request.carrier).habits().is_ambient)
            && checkout::suits(request, rendering.body.is_some());
        if let Some(checkout) = self.checkout.as_ref().filter(|_| wants_page) {
            let page =
                Box::pin(checkout.page(&draft, invalid.as_ref().map(|it| it.message))).await?;
            rendering.headers.retain(|header| header.name != "content-type");
            rendering.headers.extend(page.headers);
            rendering.body = page.body;
        }
        if rendering.body.is_none() && !draft.members.is_empty() {
            rendering.body = usual_body(&reason, &message, &draft.members);
        }
        let reports = |_: &String| self.of(&request.carrier).habits().has_payment_response;
        Ok(Challenge {
            payment_required: draft.payment_required,
            payment_response: invalid.and_then(|invalid| invalid.payment_response).filter(reports),
            rendering: Some(rendering).filter(|it| it.body.is_some() || !it.headers.is_empty()),
            reason,
            message,
            for_any_body,
            key_pays: false,
        })
    }

    /// Adds the challenges, and the body that lists the methods if the client asked for that.
    async fn fill(
        &self,
        draft: &mut Draft<'_>,
        selection: &Selection<'_>,
    ) -> Result<(), FlowError> {
        let Selection { dialects, is_listed, first_only } = selection;
        let mut entries = Vec::new();
        for (at, dialect) in dialects.iter().enumerate() {
            let habits = dialect.habits();
            let is_challenged = if *first_only { at == 0 } else { !habits.is_on_request };
            let quoted = if is_challenged { dialect.challenge(draft).await? } else { None };
            dialect.explain(draft, dialects.len() == 1);
            if let Some(method) = habits.method.filter(|_| *is_listed) {
                let Quoted { claims, client_secret } =
                    quoted.unwrap_or_else(|| self.tokens.draft(draft.request, draft.quote, method));
                entries.push(entry(&claims, self.tokens.sign(&claims).await?, client_secret));
            }
        }
        if *is_listed {
            let list = json!({"rails": entries, "agent_choice_method": "header_negotiation", "policy": "first_match_wins"});
            draft.body = Some(json_body(MULTI_RAIL, list.to_string()));
        }
        Ok(())
    }

    /// Gathers the headers, and chooses a body unless the usual one will do.
    fn render(&self, draft: &mut Draft<'_>, selection: &Selection<'_>) -> Rendering {
        let used = self.of(&draft.request.carrier);
        let mut rendering =
            draft.error.and_then(|reason| used.reword(402, reason)).unwrap_or_default();
        // A challenge that is made on request is only in the body.
        let needs_body = selection.first_only && selection.dialects[0].habits().is_on_request;
        let states_terms = draft.error.is_none() || used.habits().repeats_terms || needs_body;
        if let Some(terms) = draft.body.take().filter(|_| states_terms && rendering.body.is_none())
        {
            rendering.headers.extend(terms.headers);
            rendering.body = terms.body;
        }
        rendering.headers.append(&mut draft.headers);
        rendering
    }
}

/// The body that any error has, with more `members`.
fn usual_body(reason: &str, message: &str, members: &[u8]) -> Option<String> {
    let mut body = Vec::with_capacity(reason.len() + message.len() + members.len() + 32);
    for (start, text) in [(r#"{"error":"#, reason), (r#","message":"#, message)] {
        body.extend(start.as_bytes());
        serde_json::to_writer(&mut body, text).ok()?;
    }
    body.extend(members);
    body.push(b'}');
    String::from_utf8(body).ok()
}

/// Narrows what is `offered` by `Accept-Payment`, `Accept` and TLS. It leaves at least one.
fn select<'a>(
    mut offered: Vec<&'a dyn Dialect>,
    request: &PaymentRequest,
) -> Result<Selection<'a>, FlowError> {
    let methods: Vec<_> = offered.iter().filter_map(|dialect| dialect.habits().method).collect();
    let choice = match ["accept-payment", "accept"].map(|name| request.field(name)) {
        [None, None] => Choice::Default,
        [asked, accept] => accept_payment::choose(
            &asked.unwrap_or_default(),
            &accept.unwrap_or_default(),
            &methods,
        ),
    };
    let mut selection = match choice {
        Choice::NoOverlap => return Err(not_acceptable(request, &methods)),
        Choice::Default => {
            offered.retain(|dialect| !dialect.habits().is_on_request);
            Selection { dialects: offered, is_listed: false, first_only: false }
        }
        Choice::Listed { rails, first_only } => {
            let named = |method| offered.iter().find(|it| it.habits().method == Some(method));
            let dialects = rails.into_iter().filter_map(named).copied().collect();
            Selection { dialects, is_listed: true, first_only }
        }
    };
    selection.dialects.retain(|dialect| request.is_secure() || !dialect.habits().needs_tls);
    if selection.dialects.is_empty() { Err(tls_required()) } else { Ok(selection) }
}

fn entry(claims: &Claims, token: String, client_secret: Option<String>) -> Value {
    let mut entry = json!({
        "kind": claims.rail,
        "version": if claims.rail == PaymentMethod::X402 { "2" } else { "1" },
        "amount_micros": claims.amount_micros,
        "currency": claims.currency,
        "expires_at": timestamp(claims.exp),
        "quote_token": token,
    });
    if let Some(secret) = client_secret {
        (entry["payment_intent"], entry["client_secret"], entry["header"]) =
            (json!(claims.intent), secret.into(), PAYMENT_QUOTE.into());
    }
    entry
}

fn not_acceptable(request: &PaymentRequest, methods: &[PaymentMethod]) -> FlowError {
    let body = json!({"error": "no_acceptable_rail", "supported_rails": methods, "target": request.target()});
    FlowError::refused(406, "no_acceptable_rail", "the client accepts none of this listing's rails")
        .amend(|refusal| refusal.rendering = Some(json_body("application/json", body.to_string())))
}
