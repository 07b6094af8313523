//! Web Bot Auth: the profile of RFC 9421 in which a crawler signs its requests with Ed25519.

use ed25519_dalek::{Signature, VerifyingKey};
use sfv::{Dictionary, FieldType, InnerList, Item, ListEntry, Parser};

const TAG: &str = "web-bot-auth";
const MAX_FIELD_BYTES: usize = 8 * 1024;
const MAX_COMPONENTS: usize = 32;
const MAX_LIFE_SECS: i64 = 24 * 60 * 60;
const CLOCK_SKEW_SECS: i64 = 30;

/// The request that a signature is about.
pub struct Message<'a> {
    /// The HTTP method.
    pub method: &'a str,
    /// Absolute.
    pub url: &'a str,
    /// A field's lines, joined by a comma and a space.
    pub field: &'a dyn Fn(&str) -> Option<String>,
}

/// A signature, read but not yet verified.
#[derive(Clone)]
pub struct Signed {
    /// The `keyid` parameter, which names the crawler's key.
    pub key_id: String,
    /// The Ed25519 signature.
    pub signature: [u8; 64],
    /// The `expires` parameter, in Unix time.
    pub expires_secs: i64,
    /// The `created` parameter, in Unix time.
    pub created_secs: i64,
    input: InnerList,
}

fn dictionary(field: &str) -> Option<Dictionary> {
    Parser::new(Some(field).filter(|field| field.len() <= MAX_FIELD_BYTES)?).parse().ok()
}

fn name(component: &Item) -> Option<&str> {
    Some(component.bare_item.as_string()?.as_str())
}

impl Signed {
    /// Reads the signature that is tagged `web-bot-auth`, from `Signature-Input` and `Signature`.
    pub fn parse(inputs: &str, signatures: &str) -> Option<Self> {
        let text = |input: &InnerList, key: &str| {
            Some(input.params.get(key)?.as_string()?.as_str().to_owned())
        };
        let (label, input) =
            dictionary(inputs)?.into_iter().find_map(|(label, entry)| match entry {
                ListEntry::InnerList(input) if text(&input, "tag")? == TAG => Some((label, input)),
                _ => None,
            })?;
        let ListEntry::Item(signature) = dictionary(signatures)?.remove(&label)? else {
            return None;
        };
        let time = |key: &str| Some(i64::from(input.params.get(key)?.as_integer()?));
        (input.items.len() <= MAX_COMPONENTS
            && text(&input, "alg").is_none_or(|alg| alg == "ed25519"))
        .then_some(())?;
        Some(Self {
            key_id: text(&input, "keyid")?,
            signature: signature.bare_item.as_byte_sequence()?.try_into().ok()?,
            expires_secs: time("expires")?,
            created_secs: time("created")?,
            input,
        })
    }

    /// Whether the signature covers a component, such as `@authority`.
    pub fn covers(&self, component: &str) -> bool {
        self.input.items.iter().any(|covered| name(covered) == Some(component))
    }

    /// Whether `public` signed this `message`, for this site and for now.
    pub fn verify(&self, public: &[u8], message: &Message<'_>, now_secs: i64) -> bool {
        let timely = (self.created_secs - CLOCK_SKEW_SECS..self.expires_secs).contains(&now_secs)
            && self.expires_secs - self.created_secs <= MAX_LIFE_SECS;
        let addressed = self.covers("@authority") || self.covers("@target-uri");
        timely
            && addressed
            && self
                .base(message)
                .is_some_and(|base| is_signed(public, base.as_bytes(), &self.signature))
    }

    fn base(&self, message: &Message<'_>) -> Option<String> {
        let mut base = String::new();
        for (at, component) in self.input.items.iter().enumerate() {
            (!self.input.items[..at].contains(component)).then_some(())?;
            base += &format!("{}: {}\n", component.serialize(), value(component, message)?);
        }
        Some(format!(
            "{base}\"@signature-params\": {}",
            vec![ListEntry::InnerList(self.input.clone())].serialize()?
        ))
    }
}

fn value(component: &Item, message: &Message<'_>) -> Option<String> {
    let (scheme, rest) = message.url.split_once("://")?;
    let (authority, target) = rest.split_at(rest.find('/')?);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Some(match (name(component)?, component.params.len()) {
        ("@method", 0) => message.method.into(),
        ("@target-uri", 0) => message.url.into(),
        ("@authority", 0) => authority.to_ascii_lowercase(),
        ("@scheme", 0) => scheme.into(),
        ("@request-target", 0) => target.into(),
        ("@path", 0) => path.into(),
        ("@query", 0) => format!("?{query}"),
        (field, 0) => (message.field)(field)?,
        // One member of a dictionary, as `Signature-Agent` is signed.
        (field, 1) => vec![
            dictionary(&(message.field)(field)?)?
                .remove(component.params.get("key")?.as_string()?.as_str())?,
        ]
        .serialize()?,
        _ => return None,
    })
}

/// Whether an Ed25519 key signed `message`.
pub fn is_signed(public: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let pair = VerifyingKey::try_from(public).ok().zip(Signature::from_slice(signature).ok());
    pair.is_some_and(|(key, signature)| key.verify_strict(message, &signature).is_ok())
}
