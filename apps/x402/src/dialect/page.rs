//! The 402 that a person sees in a browser. Its headers are those that a program gets.

use farebox_kit::text::shell_word;
use farebox_plane::rail::{Header, Rendering};
use farebox_wire::{LEDGER_NETWORK, networks};
use maud::{DOCTYPE, PreEscaped, html};

use crate::claim::{quote::Quote, request::PaymentRequest};

const STYLE: &str = ":root{color-scheme:light dark;font:16px/1.55 system-ui,sans-serif}\
    main{max-width:38rem;margin:12vh auto;padding:0 1.25rem;overflow-wrap:anywhere}\
    h1{font-size:1.6rem}pre{padding:1rem;border-radius:8px;background:#8882;white-space:pre-wrap}";
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

/// Whether a person is likely to be reading. Crawlers also accept HTML, so a challenge with a body
/// of its own keeps it unless a browser says that it is showing a document.
pub fn suits(request: &PaymentRequest, has_body: bool) -> bool {
    let starts = |name, text| request.field(name).is_some_and(|value| value.starts_with(text));
    request.bill.is_none()
        && starts("accept", "text/html")
        && (starts("sec-fetch-dest", "document") || starts("user-agent", "Mozilla/") && !has_body)
}

/// Makes the page the body of a 402. `takes_x402` says that its headers hold x402 terms.
pub fn render(rendering: &mut Rendering, quote: &Quote, takes_x402: bool) {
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
                h1 { "Payment required: this costs " @if quote.is_maximum { "up to " } (quote.amount) " USD" }
                @if let Some(description) = &quote.resource.description { p { (description) } }
                p { "A browser cannot pay by itself. The terms are in the headers of this page, for a program to read and sign." }
                @if takes_x402 {
                    h2 { "What it takes" }
                    ul { @for way in &quote.accepts.terms { li { (network(&way.network)) } } }
                    h2 { "How to pay" }
                    p { "Use any x402 client, or the " code { "farebox" } " command:" }
                    pre { "farebox pay " (shell_word(&quote.resource.url)) " --max " (quote.amount) }
                }
            }
        }
    };
    rendering.body = Some(page.into_string());
    rendering.headers.retain(|header| header.name != "content-type");
    rendering.headers.extend([
        Header::new("content-type", "text/html; charset=utf-8"),
        Header::new("content-security-policy", POLICY),
    ]);
}
