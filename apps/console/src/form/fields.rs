//! What each field of an operation is called on the screen, and how it is shown and read.

use farebox_kit::ApiError;
use farebox_wire::networks;
use serde_json::{Map, Value};

use self::Widget::{
    Amount, Choice, Date, Json, Line, Lines, Number, Pairs, Paragraph, Secret, Switch, Words,
};
use crate::visit::{items, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Widget {
    Line,
    /// It is never shown again, even in a form that is refused.
    Secret,
    Amount,
    Number,
    Date,
    Paragraph,
    /// A list, with commas between.
    Words,
    /// A list, with one on each line.
    Lines,
    /// A map, with `name = value` on each line.
    Pairs,
    Json,
    Switch,
    /// The first is the default. With none, the page gives the options.
    Choice(&'static [(&'static str, &'static str)]),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub label: &'static str,
    pub widget: Widget,
    pub example: &'static str,
}

const SCHEMES: Widget =
    Choice(&[("exact", "What is charged"), ("upto", "The most that is charged")]);
const FLOWS: Widget = Choice(&[("upfront", "Before serving"), ("authorization", "After serving")]);
const KINDS: Widget = Choice(&[("route", "An API or a page"), ("tool", "A tool on an MCP server")]);
const LIMIT_FIELDS: Widget =
    Choice(&[("max_tokens", "max_tokens"), ("max_completion_tokens", "max_completion_tokens")]);
const ROLES: Widget = Choice(&[("payer", "What I paid"), ("payee", "What I was paid")]);
#[rustfmt::skip]
const STATUSES: Widget = Choice(&[
    ("", "Any"), ("settled", "Settled"), ("partly_refunded", "Partly refunded"), ("refunded", "Refunded"),
    ("voided", "Voided"), ("owed", "Owed"),
]);

#[rustfmt::skip]
const FIELDS: &[(&str, &str, Widget, &str)] = &[
    ("accessSeconds", "Seconds that a payment opens it for", Number, "0 for one request"),
    ("address", "EVM or Solana address", Line, "0x…"),
    ("allowFields", "Other request fields to pass on", Words, "service_tier"),
    ("amount", "Amount, USD", Amount, ""),
    ("autoPay", "A key pays", Choice(&[]), ""),
    ("cacheWritePerMillion", "A million tokens written to the cache, USD", Amount, ""),
    ("cachedInputPerMillion", "A million tokens read from the cache, USD", Amount, ""),
    ("can", "Can do", Choice(&[("pay", "Pay and read"), ("read", "Only read"), ("all", "Everything")]), ""),
    ("credits", "Credits", Number, ""),
    ("description", "Description", Paragraph, ""),
    ("destination", "Send it to", Line, "An address and its network, or a bank account"),
    ("flow", "Money moves", FLOWS, ""),
    ("freePaths", "Free paths", Lines, "/health"),
    ("from", "From", Date, ""),
    ("inputPerMillion", "A million input tokens, USD", Amount, ""),
    ("inputSchema", "JSON Schema of its input", Json, ""),
    ("kind", "Kind", KINDS, ""),
    ("limitField", "The upstream's limit is called", LIMIT_FIELDS, ""),
    ("listing", "Listing", Choice(&[]), ""),
    ("maxBodyBytes", "Largest upload, in bytes", Number, "The default"),
    ("maxOutputTokens", "Most output tokens", Number, ""),
    ("methodPrices", "Prices by method", Pairs, "POST = 0.05"),
    ("name", "Name", Line, ""),
    ("note", "Reference or reason", Line, ""),
    ("outcome", "Decision", Choice(&[]), ""),
    ("outputExample", "Example of its answer", Json, ""),
    ("outputPerMillion", "A million output tokens, USD", Amount, ""),
    ("passAuthorization", "Pass logins to the upstream", Switch, ""),
    ("passCors", "Keep the upstream's CORS policy", Switch, ""),
    ("pathPrices", "Prices by path", Pairs, "/reports/* = 0.05"),
    ("perDay", "A day, USD", Amount, ""),
    ("perMonth", "A month, USD", Amount, ""),
    ("perPayment", "Each payment, USD", Amount, ""),
    ("price", "Price, USD", Amount, ""),
    ("private", "Hide from the catalogue", Switch, ""),
    ("query", "Search", Line, ""),
    ("rails", "Ways to pay", Words, "Every network; or name some: ledger, base, stripe"),
    ("reason", "Reason", Line, ""),
    ("ref", "Reference", Line, "invoice-1042"),
    ("role", "Side", ROLES, ""),
    ("scheme", "The price is", SCHEMES, ""),
    ("secretHeader", "Secret header for the upstream", Secret, "X-Api-Key: …"),
    ("serviceUrl", "URL of your own service", Line, ""),
    ("signedQuotes", "Sign each quote", Switch, ""),
    ("signedReceipts", "Sign each receipt", Switch, ""),
    ("slug", "Short name in its URL", Line, "weather-api"),
    ("splits", "Partners' percentages", Pairs, "org_… = 30"),
    ("status", "Status", STATUSES, ""),
    ("subject", "For", Choice(&[]), ""),
    ("tags", "Tags", Words, "weather, tides"),
    ("to", "To", Date, ""),
    ("txHash", "Transaction", Line, "0x…"),
    ("upstream", "Upstream URL", Line, "https://api.example.com"),
    ("upstreamModel", "Its name on the upstream", Line, ""),
    ("wallet", "Paid to", Choice(&[]), ""),
    ("weights", "Credits by method", Pairs, "eth_getLogs = 20"),
    ("with", "With", Choice(&[]), ""),
];

pub fn find(name: &str) -> Option<Field> {
    let (name, label, widget, example) = *FIELDS.iter().find(|field| field.0 == name)?;
    Some(Field { name, label, widget, example })
}

/// Browsers send each line break as CRLF.
pub fn tidy(typed: &str) -> String {
    typed.trim().replace("\r\n", "\n")
}

impl Field {
    /// Its label, for use in a sentence.
    pub fn called(&self) -> &'static str {
        self.label.split(", ").next().unwrap_or_default()
    }

    /// What the widget holds for a value of the API's.
    pub fn show(&self, value: &Value) -> String {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let list =
            || items(value).iter().map(|item| networks::name_of(text(item))).collect::<Vec<_>>();
        match self.widget {
            Switch => (*value == true).to_string(),
            Choice([(first, _), ..]) if value.is_null() => (*first).into(),
            _ if value.is_null() => String::new(),
            Words => list().join(", "),
            Lines => list().join("\n"),
            Pairs => {
                let pairs = value.as_object().into_iter().flatten();
                pairs
                    .map(|(name, value)| format!("{name} = {}", plain(value)))
                    .collect::<Vec<_>>()
                    .join("\n")
            }
            Json => format!("{value:#}"),
            _ => plain(value),
        }
    }

    /// The API's value for what was typed. An empty text gives the value that clears the field.
    pub fn read(&self, typed: &str) -> Result<Value, ApiError> {
        let wrong = |problem: String| ApiError::invalid(format!("{}: {problem}", self.name));
        let parts = |between: &'static [char]| {
            typed.split(between).map(str::trim).filter(|it| !it.is_empty())
        };
        match self.widget {
            Amount if typed.is_empty() => Err(wrong("fill this in".into())),
            Number if typed.is_empty() => Ok(0.into()),
            Number => typed
                .parse::<u32>()
                .map(Value::from)
                .map_err(|_| wrong("write a whole number, in digits only".into())),
            Words => Ok(parts(&[',', '\n']).collect()),
            Lines => Ok(parts(&['\n']).collect()),
            Pairs => parts(&['\n'])
                .try_fold(Map::new(), |mut pairs, line| {
                    let pair =
                        line.rsplit_once('=').or_else(|| line.rsplit_once(char::is_whitespace));
                    let (name, value) = pair
                        .ok_or_else(|| wrong(format!("write each line like {}", self.example)))?;
                    match pairs.insert(name.trim().into(), value.trim().into()) {
                        Some(_) => Err(wrong(format!("{} is there twice", name.trim()))),
                        None => Ok(pairs),
                    }
                })
                .map(Value::Object),
            Json if typed.is_empty() => Ok(Map::new().into()),
            Json => farebox_wire::json::parse_document(typed.as_bytes())
                .map_err(|error| wrong(format!("this is not valid JSON: {error}"))),
            Switch => Ok((typed == "true").into()),
            _ => Ok(typed.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_field_shows_reads_back_as_the_same_value() {
        for (name, value) in [
            ("pathPrices", json!({"POST /a=b/{id}": "0.05", "/c/*": "0.00"})),
            ("freePaths", json!(["/a,b", "GET /c"])),
            ("tags", json!(["one", "two words"])),
            ("inputSchema", json!({"type": "object"})),
            ("accessSeconds", json!(60)),
            ("private", json!(true)),
            ("splits", json!({})),
        ] {
            let field = find(name).unwrap();
            assert_eq!(
                field.read(&tidy(&field.show(&value).replace('\n', "\r\n"))).unwrap(),
                value,
                "{name}"
            );
        }
    }
}
