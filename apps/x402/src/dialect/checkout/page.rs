//! The 402 that a person sees. Its status and its payment headers are those that a program gets.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_kit::pay_command::pay_command;
use farebox_plane::{
    FindNamesRequest, OrgIds, Unavailable,
    rail::{Header, Refusal, Rendering},
};
use farebox_wire::{
    LEDGER_NETWORK,
    headers::PAYMENT_COOKIE,
    networks::{Family, name_of},
    x402::{EXACT, Requirements},
};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::Checkout;
use crate::{
    claim::{quote::Quote, request::PaymentRequest, seal::ShownPrice},
    dialect::Draft,
};

const SCRIPT: &str = include_str!("checkout.js");
const FORGET: &str = include_str!("forget.js");

/// A page can run our scripts, and can fetch nothing.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [pay, forget] = [SCRIPT, FORGET].map(|script| STANDARD.encode(Sha256::digest(script)));
    format!(
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{pay}' 'sha256-{forget}'; frame-ancestors 'none'"
    )
});

/// Whether a person is likely to be reading. Crawlers also accept HTML, so a challenge with a body
/// of its own keeps it unless a browser says that it is showing a document.
pub fn suits(request: &PaymentRequest, has_body: bool) -> bool {
    let starts = |name, text| request.field(name).is_some_and(|value| value.starts_with(text));
    starts("accept", "text/html")
        && (request.bill.is_none() || request.method == "GET")
        && (starts("sec-fetch-dest", "document") || starts("user-agent", "Mozilla/") && !has_body)
}

fn frame(title: &str, body: Markup) -> Rendering {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(include_str!("checkout.css"))) }
            main { (body) }
        }
    };
    let headers =
        [("content-type", "text/html; charset=utf-8"), ("content-security-policy", &POLICY)];
    Rendering {
        headers: headers.map(|(name, value)| Header::new(name, value)).into(),
        body: Some(page.into_string()),
    }
}

pub fn refusal(refusal: &Refusal, is_tried_again: bool) -> Rendering {
    let title = if is_tried_again {
        "Your payment is on its way"
    } else {
        "This payment did not go through"
    };
    let body = html! {
        h1 { (title) }
        p.sentence { (refusal.message) "." }
        @if let Some(id) = &refusal.settlement_id { p.muted { "Its id is " code { (id) } "." } }
        @if is_tried_again {
            p { "This page asks again by itself. You are charged once at most." }
        } @else {
            p { a href="" { "Back to the price" } }
            script { (PreEscaped(FORGET)) }
        }
    };
    frame(title, body)
}

/// A browser's wallet signs a transfer, on a chain that it knows.
fn suits_a_wallet(terms: &&Requirements) -> bool {
    terms.scheme == EXACT
        && terms.network != LEDGER_NETWORK
        && Family::of_network(&terms.network) == Some(Family::Evm)
}

fn duration(ms: i64) -> String {
    let units = [("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000)];
    let (unit, each_ms) =
        units.into_iter().find(|(_, each_ms)| ms % each_ms == 0).unwrap_or(("second", 1000));
    format!("{} {unit}{}", ms / each_ms, if ms == each_ms { "" } else { "s" })
}

impl Checkout {
    /// `problem` says why the request's payment was invalid, if it had one.
    pub async fn page(
        &self,
        draft: &Draft<'_>,
        problem: Option<&str>,
    ) -> Result<Rendering, Unavailable> {
        let (Draft { request, quote, .. }, peers) = (draft, &self.context.peers);
        let credited = request.bill.as_ref().and_then(|bill| bill.beneficiary.as_ref());
        let orgs = credited.into_iter().chain([&quote.payee.org]).cloned().collect();
        let (orgs, listings) = tokio::try_join!(
            peers.iam.find_org_names(OrgIds { orgs }),
            peers
                .marketplace
                .find_names(FindNamesRequest { listings: vec![request.listing.clone()] }),
        )?;
        let (name, org) =
            (listings.names.get(&request.listing).unwrap_or(&request.listing), |id| {
                orgs.names.get(id).unwrap_or(id)
            });
        let terms = if draft.payment_required.is_empty() { &[][..] } else { &quote.accepts.terms };
        let can_pay = request.method == "GET" && !terms.is_empty();
        let body = html! {
            p.muted { "Payment required" }
            h1 { @if let Some(id) = credited { "Top up the balance of " (org(id)) } @else { (name) } }
            p { "Sold by " strong { (org(&quote.payee.org)) } }
            @if let Some(description) = &quote.resource.description { p { (description) } }
            p.price { @if quote.is_maximum { "Up to " } (quote.amount) " USD" }
            @if quote.is_closed {
                p { "It is no longer sold. If you hold a pass, go on as you did to buy it. You are not charged." }
            } @else if let Some(ms) = quote.access_ms {
                p { "One payment opens it for " (duration(ms)) ". If you hold a pass, paying again costs nothing." }
            }
            p #problem.sentence role="alert" hidden { @if let Some(problem) = problem { (problem) "." } }
            @if can_pay { (self.buttons(draft)) }
            @if terms.is_empty() {
                p { "A browser cannot pay for this. Its terms are in the headers of this page, for a program to read." }
            } @else {
                (self.commands(request, quote))
            }
            p { a href={ (self.context.public_url) "/console" } { "See what else is on sale" } }
            @if can_pay { script { (PreEscaped(SCRIPT)) } }
        };
        Ok(frame(&format!("Payment required: {name}"), body))
    }

    fn buttons(&self, draft: &Draft<'_>) -> Markup {
        let Draft { request, quote, .. } = draft;
        let chains: Vec<_> = quote
            .accepts
            .terms
            .iter()
            .filter(suits_a_wallet)
            .map(|it| it.network.as_str())
            .collect();
        let names: Vec<_> = chains.iter().map(|id| name_of(id)).collect();
        html! {
            #checkout data-terms=(draft.payment_required) data-chains=(chains.join(" ")) data-names=(names.join(" "))
                data-now=(self.context.clock.wall_ms()) data-cookie=(PAYMENT_COOKIE) data-attributes=(self.attributes(&request.url)) {
                #wallets {}
                @if quote.accepts.on(LEDGER_NETWORK).is_some() {
                    a.button href=(self.approval_url(request, quote)) { "Pay from a Farebox balance" }
                }
            }
            @if !chains.is_empty() {
                p #no-wallet.muted { "A browser wallet can pay with USDC on " (names.join(" or ")) ". This browser has none." }
            }
            p #status role="status" {}
        }
    }

    /// The console's page that asks its visitor to approve the price.
    fn approval_url(&self, request: &PaymentRequest, quote: &Quote) -> String {
        let shown = ShownPrice {
            listing: request.listing.clone(),
            url: request.url.clone(),
            max: quote.amount,
        };
        let (max, seal) = (shown.max.to_string(), self.seal.tag(&shown));
        let fields =
            [("listing", &*shown.listing), ("url", &shown.url), ("max", &max), ("seal", &seal)];
        let fields = fields.into_iter().chain(quote.is_maximum.then_some(("upto", "true")));
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        format!("{}/console/pay?{query}", self.context.public_url)
    }

    fn commands(&self, request: &PaymentRequest, quote: &Quote) -> Markup {
        let (public_url, max) = (&self.context.public_url, quote.amount.to_string());
        html! {
            details #commands open {
                summary { "Pay from a terminal" }
                p { "Any x402 client can pay this URL. These use the " code { "farebox" } " command." }
                @for terms in &quote.accepts.terms {
                    @let (needs, command) = pay_command(public_url, &request.url, &max, &terms.network);
                    p { (needs) ":" }
                    pre { (command) @if request.method != "GET" { " -X " (farebox_kit::text::shell_word(&request.method)) } }
                }
            }
        }
    }
}
