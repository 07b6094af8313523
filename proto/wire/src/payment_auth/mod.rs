//! Payment HTTP Authentication, for the intent `charge`: by `stripe` here, and on a chain in [`evm`].

mod credential;
pub mod evm;
#[cfg(test)]
mod tests;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Sha256;

pub use self::credential::{Charge, Credential};
pub use crate::{
    headers::token_in,
    problem::{PROBLEM_JSON, Problem},
};

/// The response header that carries a receipt.
pub const PAYMENT_RECEIPT: &str = "payment-receipt";
/// The longest challenge that may be sent.
pub const MAX_CHALLENGE_BYTES: usize = 8 * 1024;
/// About how long a challenge is, without its `request`.
const USUAL_REST_BYTES: usize = 320;
const METHOD: &str = "stripe";
const INTENT: &str = "charge";
const MAX_TOKEN_BYTES: usize = 16 * 1024;

/// The parameters of a challenge, as they are on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenge<Text = String> {
    /// A MAC of the other parameters, by which the server knows its own challenge.
    pub id: Text,
    /// The server's protection space.
    pub realm: Text,
    /// The way to pay, such as `stripe`.
    pub method: Text,
    /// The kind of payment, such as `charge`.
    pub intent: Text,
    /// The terms, as JSON in base64url.
    pub request: Text,
    /// When it expires, in RFC 3339 form.
    pub expires: Text,
    /// The digest of the request body that it is bound to.
    pub digest: Option<Text>,
    /// The server's own data, which the client returns unchanged.
    pub opaque: Option<Text>,
}

/// Unpadded base64url of a value's canonical form.
pub fn encode(value: &Value) -> String {
    URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(value).unwrap_or_default())
}

/// The object that [`encode`] wrote.
pub fn decode(text: &str) -> Option<Value> {
    let bytes =
        URL_SAFE_NO_PAD.decode(Some(text).filter(|text| text.len() <= MAX_TOKEN_BYTES)?).ok()?;
    crate::json::parse(&bytes).ok().filter(Value::is_object)
}

/// The method of the challenge that a credential answers.
pub fn method_of(token: &str) -> Option<String> {
    decode(token)?["challenge"]["method"].as_str().map(String::from)
}

/// `YYYY-MM-DDTHH:MM:SSZ`.
pub fn timestamp(unix_secs: i64) -> String {
    jiff::Timestamp::from_second(unix_secs).unwrap_or_default().to_string()
}

/// The RFC 9530 form of a body's SHA-256.
pub fn digest(sha256: &[u8]) -> String {
    format!("sha-256=:{}:", STANDARD.encode(sha256))
}

/// The `request` of a charge in US cents.
pub fn charge_request(cents: u64, quote_id: &str, network_id: &str) -> Value {
    json!({
        "amount": cents.to_string(),
        "currency": "usd",
        "externalId": quote_id,
        "methodDetails": {"metadata": {"quote_id": quote_id}, "networkId": network_id, "paymentMethodTypes": ["card"]},
    })
}

/// The value of `Payment-Receipt`.
pub fn receipt(reference: &str, unix_secs: i64) -> String {
    encode(
        &json!({"method": METHOD, "reference": reference, "status": "success", "timestamp": timestamp(unix_secs)}),
    )
}

impl Challenge {
    /// A challenge that is bound under `key`.
    pub fn new(
        key: &[u8],
        realm: &str,
        request: &Value,
        expires_secs: i64,
        digest: Option<String>,
        opaque: Option<&Value>,
    ) -> Self {
        let unbound = Self {
            id: String::new(),
            realm: realm.into(),
            method: METHOD.into(),
            intent: INTENT.into(),
            request: encode(request),
            expires: timestamp(expires_secs),
            digest,
            opaque: opaque.map(encode),
        };
        Self { id: unbound.binding(key), ..unbound }
    }

    /// The challenge that a decoded credential echoes.
    fn echoed_in(credential: &Value) -> Result<Self, Problem> {
        let echo = credential.get("challenge").filter(|member| member.is_object());
        let challenge = echo.and_then(|echo| Self::deserialize(echo).ok()).filter(Self::is_plain);
        challenge.ok_or(Problem::MalformedCredential)
    }

    /// Checks the binding under any of `keys`, the realm and the expiry, which it returns.
    pub fn check<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
        realm: &str,
        now_secs: i64,
    ) -> Result<i64, Problem> {
        let is_ours =
            keys.into_iter().any(|key| self.is_bound_by(key.as_ref())) && self.realm == realm;
        let expires_secs = self.expires.parse().map(jiff::Timestamp::as_second).ok();
        let expires_secs = expires_secs.filter(|secs| is_ours && timestamp(*secs) == self.expires);
        let expires_secs = expires_secs.ok_or(Problem::InvalidChallenge)?;
        (now_secs < expires_secs).then_some(expires_secs).ok_or(Problem::PaymentExpired)
    }

    /// Reads a `WWW-Authenticate` value, as a client does.
    pub fn parse(field: &str) -> Option<Self> {
        let (mut rest, mut found) = (
            token_in(field).filter(|_| field.len() <= MAX_CHALLENGE_BYTES)?,
            serde_json::Map::new(),
        );
        while !rest.is_empty() {
            let (name, after) = rest.split_once('=')?;
            let (value, after) = after.strip_prefix('"')?.split_once('"')?;
            let sound = !value.is_empty() && !value.contains('\\');
            (found.insert(name.trim().to_ascii_lowercase(), value.into()).is_none() && sound)
                .then_some(())?;
            rest = if after.is_empty() { after } else { after.trim_start().strip_prefix(',')? };
        }
        serde_json::from_value(found.into()).ok().filter(Self::is_plain)
    }
}

impl<Text: AsRef<str>> Challenge<Text> {
    /// The parameters in the order of the wire.
    fn parameters(&self) -> [(&'static str, Option<&str>); 8] {
        [
            ("id", Some(&self.id)),
            ("realm", Some(&self.realm)),
            ("method", Some(&self.method)),
            ("intent", Some(&self.intent)),
            ("request", Some(&self.request)),
            ("expires", Some(&self.expires)),
            ("digest", self.digest.as_ref()),
            ("opaque", self.opaque.as_ref()),
        ]
        .map(|(name, value)| (name, value.map(Text::as_ref)))
    }

    /// The seven slots that `id` binds.
    pub fn slots(&self) -> String {
        self.parameters().map(|(_, value)| value.unwrap_or(""))[1..].join("|")
    }

    fn mac(&self, key: &[u8]) -> Option<Hmac<Sha256>> {
        let [_, first, rest @ ..] = self.parameters().map(|(_, value)| value.unwrap_or(""));
        let mut mac = Hmac::new_from_slice(key).ok()?.chain_update(first);
        rest.into_iter().flat_map(|slot| ["|", slot]).for_each(|part| mac.update(part.as_bytes()));
        Some(mac)
    }

    /// The id that binds its other parameters under `key`.
    fn binding(&self, key: &[u8]) -> String {
        let id = self.mac(key).map(|mac| URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()));
        id.unwrap_or_default()
    }

    /// It takes the same time wherever the ids differ.
    pub fn is_bound_by(&self, key: &[u8]) -> bool {
        self.mac(key)
            .zip(URL_SAFE_NO_PAD.decode(self.id.as_ref()).ok())
            .is_some_and(|(mac, id)| mac.verify_slice(&id).is_ok())
    }

    /// Whether every value can stand between quotes, and in one slot only.
    fn is_plain(&self) -> bool {
        self.parameters().into_iter().filter_map(|(_, value)| value).all(is_plain)
    }

    /// The value of `WWW-Authenticate`, unless it would be too long.
    pub fn render(&self) -> Option<String> {
        self.render_plain().filter(|_| self.is_plain())
    }

    /// The same, for one whose values are known to be plain.
    fn render_plain(&self) -> Option<String> {
        let mut field = String::with_capacity(self.request.as_ref().len() + USUAL_REST_BYTES);
        for (name, value) in self.parameters() {
            let start = if field.is_empty() { "Payment " } else { ", " };
            if let Some(value) = value {
                [start, name, "=\"", value, "\""].iter().for_each(|part| field.push_str(part));
            }
        }
        Some(field).filter(|field| field.len() <= MAX_CHALLENGE_BYTES)
    }
}

fn is_plain(value: &str) -> bool {
    let plain = |byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'|');
    !value.is_empty() && value.bytes().all(plain)
}
