//! Puts a 402 together from the rails that a listing offers and the client accepts.

use farebox_plane::rail::{Challenge, Dialect, Header, Outcome, Rendering};
use farebox_wire::{
    accept_payment::{self, Choice, MULTI_RAIL, Rail},
    payment_auth::timestamp,
    quote_token::{Claims, PAYMENT_QUOTE},
};
use serde_json::{Value, json};

use crate::{
    ask::Ask,
    dialect::{card, crawler, page, x402},
    flow::Flow,
    quote::Quote,
    stop::{Invalid, Stop},
};

/// A 402 in the making.
struct Draft<'a> {
    ask: &'a Ask,
    quote: &'a Quote,
    error: Option<&'a str>,
    payment_required: String,
    headers: Vec<Header>,
}

impl Flow {
    /// The 402 for a request with no payment, or with an `invalid` one.
    pub async fn negotiate(
        &self,
        ask: &Ask,
        quote: Quote,
        invalid: Option<Invalid>,
    ) -> Result<Outcome, Stop> {
        let error = invalid.as_ref().map(|invalid| invalid.reason.as_str());
        let plain = quote.rails == [Rail::X402]
            && !quote.signed
            && ask.dialect == Dialect::X402
            && ask.http.as_ref().is_none_or(|http| http.headers.is_empty());
        let (payment_required, rendering) = match plain {
            true => (x402::required(&quote, error, None), None),
            false => {
                Box::pin(self.draft(Draft {
                    ask,
                    quote: &quote,
                    error,
                    payment_required: String::new(),
                    headers: Vec::new(),
                }))
                .await?
            }
        };
        let (reason, message, payment_response) = match invalid {
            Some(Invalid { reason, message, payment_response }) => {
                (reason, message.into(), payment_response.filter(|_| ask.dialect == Dialect::X402))
            }
            None => (
                "payment_required".into(),
                format!("this costs {} USD; the terms are in the headers", quote.amount),
                None,
            ),
        };
        Ok(Outcome::Challenge(Challenge {
            reason,
            message,
            payment_required,
            payment_response,
            rendering,
        }))
    }

    async fn draft(&self, mut draft: Draft<'_>) -> Result<(String, Option<Rendering>), Stop> {
        let (ask, quote) = (draft.ask, draft.quote);
        let field = |name| ask.field(name).unwrap_or_default();
        let (mut rails, listed, first_only) = match accept_payment::choose(
            &field("accept-payment"),
            &field("accept"),
            &quote.rails,
        ) {
            Choice::Default => (
                quote.rails.iter().copied().filter(|rail| *rail != Rail::Stripe).collect(),
                false,
                false,
            ),
            Choice::Listed { rails, first_only } => (rails, true, first_only),
            Choice::NoOverlap => return Err(not_acceptable(ask, quote)),
        };
        rails.retain(|rail| ask.is_secure() || !matches!(rail, Rail::Mpp | Rail::Stripe));
        if rails.is_empty() {
            return Err(card::needs_tls());
        }
        let mut entries = Vec::new();
        for (at, rail) in rails.iter().enumerate() {
            // An intent costs a call and a write, so only a client that asks for one first gets one.
            let challenged =
                if *rail == Rail::Stripe { first_only && at == 0 } else { !first_only || at == 0 };
            entries.push(self.offer(&mut draft, *rail, challenged, listed).await?);
        }
        let signed_without_price = ask.dialect == Dialect::X402
            && draft.error.is_none()
            && rails.contains(&Rail::Crawler)
            && ask.field("signature-input").is_some();
        draft.headers.extend(
            draft
                .error
                .or(signed_without_price.then_some("MissingCrawlerPrice"))
                .and_then(crawler::error),
        );
        let body = match (ask.dialect, draft.error) {
            (Dialect::PaymentAuth, Some(reason)) => card::problem(402, reason),
            (Dialect::X402 | Dialect::StripeIntent, Some(_))
                if !(first_only && rails[0] == Rail::Stripe) =>
            {
                None
            }
            _ if listed => Some(json_body(
                MULTI_RAIL,
                &json!({"rails": entries, "agent_choice_method": "header_negotiation", "policy": "first_match_wins"}),
            )),
            _ if rails.contains(&Rail::Crawler) => Some(json_body(
                "application/json",
                &crawler::body(ask, quote, &self.context.config.crawlers.header),
            )),
            _ if rails == [Rail::Mpp] => card::problem(402, "payment_required"),
            _ => None,
        };
        let mut rendering = body.unwrap_or_default();
        rendering.headers.extend(draft.headers);
        if ask.payment.is_none() && page::suits(ask, rendering.body.is_some()) {
            page::render(&mut rendering, quote, !draft.payment_required.is_empty());
        }
        Ok((draft.payment_required, Some(rendering)))
    }

    /// Adds a rail's challenge if it is `challenged`, and returns its entry if the body is `listed`.
    async fn offer(
        &self,
        draft: &mut Draft<'_>,
        rail: Rail,
        challenged: bool,
        listed: bool,
    ) -> Result<Value, Stop> {
        let (ask, quote) = (draft.ask, draft.quote);
        let mut claims = self.new_quote(ask, quote, rail);
        let client_secret = match rail {
            Rail::Stripe if challenged => Some(self.open_intent(ask, quote, &mut claims).await?),
            _ => None,
        };
        let token = if listed || quote.signed && rail == Rail::X402 {
            self.sign_quote(&claims).await?
        } else {
            String::new()
        };
        match rail {
            _ if !challenged => {}
            Rail::X402 => {
                draft.payment_required = x402::required(
                    quote,
                    draft.error,
                    quote.signed.then_some((&claims.jti, &token)),
                )
            }
            Rail::Mpp => draft.headers.push(Header::new(
                "www-authenticate",
                self.charge_challenge(ask, quote, &claims).await?,
            )),
            Rail::Crawler => draft.headers.extend(crawler::challenge(quote)),
            Rail::Stripe => {}
        }
        Ok(entry(&claims, token, client_secret))
    }
}

fn entry(claims: &Claims, token: String, client_secret: Option<String>) -> Value {
    let mut entry = json!({
        "kind": claims.rail,
        "version": if claims.rail == Rail::X402 { "2" } else { "1" },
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

fn json_body(kind: &str, body: &Value) -> Rendering {
    Rendering { headers: vec![Header::new("content-type", kind)], body: Some(body.to_string()) }
}

fn not_acceptable(ask: &Ask, quote: &Quote) -> Stop {
    let body = json!({"error": "no_acceptable_rail", "supported_rails": quote.rails, "target": ask.target()});
    Stop::refused(406, "no_acceptable_rail", "the client accepts none of this listing's rails")
        .amend(|refusal| refusal.rendering = Some(json_body("application/json", &body)))
}
