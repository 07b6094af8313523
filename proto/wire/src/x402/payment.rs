//! The payment that a client sends back.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{PaymentRequired, Reason, Requirements, Resource, VERSION, identifier};
use crate::json;

const MEMBERS: [&str; 5] = ["x402Version", "resource", "accepted", "payload", "extensions"];

/// A signed payment. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PaymentPayload {
    /// The version of x402.
    pub x402_version: u64,
    /// The challenge's resource, if the client echoes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    /// The terms that the client chose.
    pub accepted: Requirements,
    /// The signed authorization, in the form that its scheme and network give it.
    pub payload: Value,
    /// Each extension's data, by its name.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extensions: Map<String, Value>,
}

/// A payment that cannot be read. `detail` is our own words and repeats none of the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Malformed {
    /// The x402 reason to answer with.
    pub reason: Reason,
    /// What is wrong, for people.
    pub detail: String,
}

impl Malformed {
    pub(super) fn version() -> Self {
        Self { reason: Reason::InvalidVersion, detail: "x402Version must be the number 2".into() }
    }

    /// A fault with the reason `invalid_payload`.
    pub fn payload(detail: impl Into<String>) -> Self {
        Self { reason: Reason::InvalidPayload, detail: detail.into() }
    }
}

impl PaymentPayload {
    /// The answer to `challenge` that pays `accepted` with the scheme's `payload`.
    pub fn answering(challenge: &PaymentRequired, accepted: &Requirements, payload: Value) -> Self {
        Self {
            x402_version: VERSION,
            resource: Some(challenge.resource.clone()),
            accepted: accepted.clone(),
            payload,
            extensions: challenge.extensions.clone(),
        }
    }

    /// A payment that came in another dialect, which echoes no more than `accepted`.
    pub fn translated(accepted: Requirements, payload: Value) -> Self {
        Self { x402_version: VERSION, resource: None, accepted, payload, extensions: Map::new() }
    }

    /// Reads a payment strictly.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::from_value(json::parse(bytes).unwrap_or_default())
    }

    pub(super) fn from_value(payment: Value) -> Result<Self, Malformed> {
        let Value::Object(mut members) = payment else {
            return Err(Malformed::payload(format!(
                "the payment must be a JSON object with no repeated key, at most {} deep",
                json::MAX_DEPTH
            )));
        };
        if members.get("x402Version").and_then(Value::as_u64) != Some(VERSION) {
            return Err(Malformed::version());
        }
        if !members.keys().all(|key| MEMBERS.contains(&key.as_str())) {
            return Err(Malformed::payload("the payment has an unknown top-level field"));
        }
        // Serde would also read a struct from an array.
        for (name, required) in [("accepted", true), ("payload", true), ("resource", false)] {
            if members.get(name).map_or(required, |member| !member.is_object()) {
                return Err(Malformed::payload(format!("`{name}` must be an object")));
            }
        }
        let payload = members.get_mut("payload").map(Value::take).unwrap_or_default();
        let extensions = match members.get_mut("extensions").map(Value::take) {
            Some(Value::Object(extensions)) => extensions,
            Some(_) => return Err(Malformed::payload("`extensions` must be an object")),
            None => Map::new(),
        };
        let resource = members.get("resource").map(|echo| read("resource", echo)).transpose()?;
        let accepted = read("accepted", &members["accepted"])?;
        Ok(Self { x402_version: VERSION, resource, accepted, payload, extensions })
    }

    /// The `payment-identifier` id, if the client appended one.
    pub fn identifier(&self) -> Result<Option<&str>, Malformed> {
        let id = self.extensions.get(identifier::NAME).and_then(|echo| echo["info"].get("id"));
        id.map(|id| {
            id.as_str().filter(|id| identifier::is_valid(id)).ok_or_else(|| {
                Malformed::payload("a payment-identifier id is 16 to 128 letters, digits, - or _")
            })
        })
        .transpose()
    }

    /// Whether this repeats the resource and extensions of a challenge. A client may leave either
    /// out, and may add to an extension, but may change nothing.
    pub fn echoes(&self, ours: &Resource, extensions: &Map<String, Value>) -> bool {
        let resource = self.resource.as_ref().is_none_or(|echo| {
            let description = echo.description.as_ref().filter(|text| !text.is_empty());
            echo.url == ours.url
                && (description.is_none() || description == ours.description.as_ref())
        });
        resource && agree(extensions, &self.extensions)
    }
}

/// Only a failure pays for finding its path.
fn read<'a, T: Deserialize<'a>>(name: &str, member: &'a Value) -> Result<T, Malformed> {
    T::deserialize(member).or_else(|_| serde_path_to_error::deserialize(member)).map_err(|error| {
        let path = format!("{name}.{}", error.path());
        Malformed::payload(format!(
            "`{}` is incomplete or of the wrong type",
            path.trim_end_matches('.')
        ))
    })
}

/// Whether every member that both objects have is equal, at any depth.
fn agree(ours: &Map<String, Value>, echo: &Map<String, Value>) -> bool {
    ours.iter().all(|(key, value)| match (value, echo.get(key)) {
        (Value::Object(ours), Some(Value::Object(echo))) => agree(ours, echo),
        (_, echoed) => echoed.is_none_or(|echoed| echoed == value),
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const PAYMENT: &str = r#"{"x402Version":2,"resource":{"url":"http://a/b"},"accepted":{"scheme":"exact",
        "network":"eip155:1","amount":"1","asset":"0xa","payTo":"0xb","maxTimeoutSeconds":60,
        "extra":{"name":"n"}},"payload":{"signature":"0x00"},"extensions":{"e":{"info":{}}}}"#;

    #[test]
    fn a_mutated_payment_is_refused_or_reads_back_the_same() {
        let mut rng = StdRng::seed_from_u64(4);
        let mut accepted = 0;
        for _ in 0..10_000 {
            let mut bytes = PAYMENT.as_bytes().to_vec();
            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(0..bytes.len());
                match rng.random_range(0..3) {
                    0 => bytes[at] = rng.random(),
                    1 => drop(bytes.remove(at)),
                    _ => bytes.insert(at, bytes[rng.random_range(0..bytes.len())]),
                }
            }
            if let Ok(payment) = PaymentPayload::from_json(&bytes) {
                let written = serde_json::to_vec(&payment).unwrap();
                assert!(PaymentPayload::from_json(&written).unwrap() == payment);
                accepted += 1;
            }
        }
        assert!((100..9_000).contains(&accepted), "{accepted}");
    }
}
