//! The 402 that a person sees in a browser. Its headers are those that a program gets.

use axum::{
    http::{HeaderMap, HeaderValue, header},
    response::Response,
};
use farebox_plane::rail::Challenge;
use farebox_wire::{LEDGER_NETWORK, networks, x402::PaymentRequired};
use maud::{DOCTYPE, PreEscaped, html};

use super::{Admission, headers::turned_away};

const STYLE: &str = ":root{color-scheme:light dark;font:16px/1.55 system-ui,sans-serif}\
    main{max-width:38rem;margin:12vh auto;padding:0 1.25rem;overflow-wrap:anywhere}\
    h1{font-size:1.6rem}pre{padding:1rem;border-radius:8px;background:#8882;white-space:pre-wrap}";
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

/// Whether a person is likely to be reading. Crawlers also accept HTML, so a challenge with a body
/// of its own keeps it unless a browser says that it is showing a document.
pub fn suits(request: &HeaderMap, challenge: &Challenge) -> bool {
    let starts = |name: &str, text: &str| {
        request.get(name).is_some_and(|value| value.as_bytes().starts_with(text.as_bytes()))
    };
    let has_body = challenge.rendering.as_ref().is_some_and(|rendering| rendering.body.is_some());
    starts("accept", "text/html")
        && (starts("sec-fetch-dest", "document") || starts("user-agent", "Mozilla/") && !has_body)
}

pub fn render(challenge: Challenge) -> Response {
    let terms = serde_json::from_str::<PaymentRequired>(&challenge.payment_required).ok();
    let price = challenge.message.split(';').next().unwrap_or_default();
    let network = |id: &str| match networks::find(id) {
        _ if id == LEDGER_NETWORK => "A Farebox balance".to_owned(),
        known => format!("USDC on {}", known.map_or(id, |known| known.name)),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Payment required" }
            style { (PreEscaped(STYLE)) }
            main {
                h1 { "Payment required: " (price) }
                @if let Some(terms) = &terms { @if let Some(description) = &terms.resource.description { p { (description) } } }
                p { "A browser cannot pay by itself. The terms are in the headers of this page, for a program to read and sign." }
                @if let Some(terms) = &terms {
                    h2 { "What it takes" }
                    ul { @for way in &terms.accepts { li { (network(&way.network)) } } }
                    h2 { "How to pay" }
                    p { "Use any x402 client, or the " code { "farebox" } " command:" }
                    @let most = terms.accepts.first().and_then(|way| way.amount.parse().ok()).map(farebox_wire::Usd::from_micros).unwrap_or_default();
                    pre { "farebox pay " (crate::text::shell_word(&terms.resource.url)) " --max " (most) }
                }
            }
        }
    };
    let mut response = turned_away(Ok(Admission::Challenge(challenge)));
    *response.body_mut() = page.into_string().into();
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    response
        .headers_mut()
        .insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response
}
