//! `Accept-Payment`, and the `Accept` opt-ins: which challenge a client would like. Neither is ever
//! a credential.

use serde::{Deserialize, Serialize};

const MAX_TOKEN_BYTES: usize = 64;
const MAX_ENTRIES: usize = 32;
/// The media type of the body that lists the rails.
pub const MULTI_RAIL: &str = "application/sbproxy-multi-rail+json";

/// A way to pay, as a client can ask for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PaymentMethod {
    /// An x402 payment, on any network.
    X402,
    /// Payment authentication, for `stripe` and `charge`.
    Mpp,
    /// A PaymentIntent that the client confirms with Stripe itself.
    Stripe,
    /// A crawler's token or signature, paid from the ledger.
    Crawler,
}

/// Another name for [`PaymentMethod`].
pub use PaymentMethod as Rail;

/// One entry of `Accept-Payment`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preference {
    /// The name of a way to pay.
    pub method: String,
    /// What follows the slash, in the form `method/intent`.
    pub intent: Option<String>,
    /// In thousandths.
    pub quality: u16,
    /// It was written `method/intent`, where either may be `*`.
    pub slashed: bool,
}

/// The sound entries, best first. A malformed one is left out.
pub fn parse(header: &str) -> Vec<Preference> {
    let mut entries: Vec<_> = header.split(',').filter_map(entry).take(MAX_ENTRIES).collect();
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.quality));
    entries
}

fn entry(text: &str) -> Option<Preference> {
    let mut parts = text.split(';').map(|part| part.trim_matches([' ', '\t']));
    let name = parts.next()?;
    let or_any = |text| if text == "*" { Some(String::from("*")) } else { token(text) };
    let (method, mut intent) = match name.split_once('/') {
        Some((method, intent)) => (or_any(method)?, Some(or_any(intent)?)),
        None => (token(name)?, None),
    };
    let (slashed, mut given) = (intent.is_some(), None);
    for part in parts {
        let (key, value) = part.split_once('=')?;
        let repeated = match key.to_ascii_lowercase().as_str() {
            "intent" => intent.replace(token(value)?).is_some(),
            "q" => given.replace(quality(value)?).is_some(),
            _ => true,
        };
        (!repeated).then_some(())?;
    }
    Some(Preference { method, intent, quality: given.unwrap_or(1000), slashed })
}

fn token(text: &str) -> Option<String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (plain && (1..=MAX_TOKEN_BYTES).contains(&text.len())).then(|| text.to_ascii_lowercase())
}

fn quality(text: &str) -> Option<u16> {
    let (whole @ ("0" | "1"), fraction) = text.split_once('.').unwrap_or((text, "")) else {
        return None;
    };
    (fraction.len() <= 3 && fraction.bytes().all(|byte| byte.is_ascii_digit())).then_some(())?;
    format!("{whole}{fraction:0<3}").parse().ok().filter(|quality| *quality <= 1000)
}

impl Preference {
    fn names(&self, rail: PaymentMethod) -> bool {
        let intent =
            |wanted| self.intent.as_deref().is_none_or(|intent| intent == wanted || intent == "*");
        match (rail, self.method.as_str()) {
            (PaymentMethod::X402, "x402") | (PaymentMethod::Crawler, "crawler") => true,
            // Clients of Payment authentication that can sign for x402 call that `evm`.
            (PaymentMethod::X402, "evm" | "*") => self.slashed && intent("charge"),
            (PaymentMethod::Mpp, "mpp" | "stripe" | "*") => intent("charge"),
            (PaymentMethod::Stripe, "stripe") => !self.slashed && intent("payment_intent"),
            _ => false,
        }
    }
}

/// What a 402 should offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The client said nothing that we can use.
    Default,
    /// The acceptable rails, best first. With `first_only`, only that one's challenge is sent.
    Listed {
        /// The ways to pay that both sides take.
        rails: Vec<PaymentMethod>,
        /// The client wants one challenge, and not a choice.
        first_only: bool,
    },
    /// The listing offers nothing that the client accepts.
    NoOverlap,
}

/// Chooses among `offered`, whose order breaks ties.
pub fn choose(accept_payment: &str, accept: &str, offered: &[PaymentMethod]) -> Choice {
    let accepts = |wanted: &str| {
        accept.split(',').any(|range| {
            let mut parts = range.split(';').map(str::trim);
            parts.next().is_some_and(|kind| kind.eq_ignore_ascii_case(wanted))
                && !parts.any(|part| part.strip_prefix("q=").and_then(quality) == Some(0))
        })
    };
    let mut wanted = parse(accept_payment);
    if wanted.is_empty() && accepts(MULTI_RAIL) {
        return Choice::Listed { rails: offered.to_vec(), first_only: false };
    }
    if wanted.is_empty() {
        wanted.extend(
            ["x402", "mpp"]
                .into_iter()
                .filter(|rail| accepts(&format!("application/{rail}+json")))
                .filter_map(entry),
        );
    }
    let quality = |rail: PaymentMethod| {
        let naming = wanted.iter().filter(|entry| entry.names(rail));
        // An entry that names the method outweighs a wildcard.
        naming
            .max_by_key(|entry| (entry.method != "*", entry.quality))
            .map_or(0, |entry| entry.quality)
    };
    let mut rails: Vec<_> = offered.iter().copied().filter(|rail| quality(*rail) > 0).collect();
    rails.sort_by_key(|rail| std::cmp::Reverse(quality(*rail)));
    match (rails.is_empty(), wanted.iter().any(|entry| !entry.slashed)) {
        (true, true) => Choice::NoOverlap,
        (true, false) => Choice::Default,
        (false, first_only) => Choice::Listed { rails, first_only },
    }
}

#[cfg(test)]
mod tests {
    use super::{PaymentMethod::*, *};

    fn read(header: &str) -> Vec<String> {
        parse(header)
            .iter()
            .map(|entry| {
                format!(
                    "{} {} {}",
                    entry.method,
                    entry.intent.as_deref().unwrap_or("-"),
                    entry.quality
                )
            })
            .collect()
    }

    #[test]
    fn entries_sort_by_quality_and_keep_their_order_within_one() {
        assert_eq!(
            read("b;q=0.5, Stripe;intent=Charge;q=1.0,a ; q=0.500, x/y"),
            ["stripe charge 1000", "x y 1000", "b - 500", "a - 500"]
        );
    }

    #[test]
    fn a_malformed_entry_is_dropped_and_the_rest_stay() {
        let long = "a".repeat(65);
        for bad in [
            "a;intent=b;intent=b",
            "a;q=1;q=1",
            "a;x=1",
            "a;q=1.001",
            "a;q=0.1234",
            "a;q=2",
            "a;q=",
            "a;q=-0",
            "a b",
            "",
            "*",
            "a;intent=",
            "a/b;intent=c",
            "\u{e9}",
            &long,
        ] {
            assert_eq!(read(&format!("{bad}, x402")), ["x402 - 1000"], "{bad}");
        }
    }

    #[test]
    fn the_client_ranks_and_the_listing_breaks_ties() {
        let listed = |rails: &[PaymentMethod], first_only| Choice::Listed {
            rails: rails.to_vec(),
            first_only,
        };
        for (header, accept, choice) in [
            ("", "*/*", Choice::Default),
            (";;;", "", Choice::Default),
            ("stripe;intent=charge;q=1.0, x402;q=0.5", "", listed(&[Mpp, X402], true)),
            ("mpp, x402", "", listed(&[X402, Mpp], true)),
            ("stripe;intent=payment_intent", "", listed(&[Stripe], true)),
            ("evm/charge, stripe/charge", "", listed(&[X402, Mpp], false)),
            ("*/*, stripe/charge;q=0", "", listed(&[X402], false)),
            ("tempo/charge", "", Choice::Default),
            ("lightning, x402;q=0", "", Choice::NoOverlap),
            ("", "text/html, application/MPP+json", listed(&[Mpp], true)),
            ("", "application/x402+json;q=0", Choice::Default),
            ("", MULTI_RAIL, listed(&[X402, Mpp, Stripe], false)),
        ] {
            assert_eq!(choose(header, accept, &[X402, Mpp, Stripe]), choice, "{header} {accept}");
        }
    }
}
