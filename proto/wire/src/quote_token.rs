//! Quote tokens: compact JWS with EdDSA, and the keys that sign them.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ed25519_dalek::{Signature, Signer, SigningKey};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::accept_payment::PaymentMethod;
pub use crate::headers::PAYMENT_QUOTE;

/// The x402 extension that carries one.
pub const EXTENSION: &str = "sbproxy-requirement";
/// Where the public keys are served.
pub const JWKS_PATH: &str = "/.well-known/sbproxy/quote-keys.json";
const MAX_TOKEN_BYTES: usize = 4096;

/// What a quote says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// Who issued it.
    pub iss: String,
    /// The nonce, which only a claim spends.
    pub jti: String,
    /// When it was issued, in Unix time.
    pub iat: i64,
    /// When it expires, in Unix time.
    pub exp: i64,
    /// The way to pay that it is for.
    pub rail: PaymentMethod,
    /// The price, in millionths.
    pub amount_micros: u64,
    /// The price's currency.
    pub currency: String,
    /// The listing's id.
    pub listing: String,
    /// A hash of the listing, the method, the path with its query, and the body.
    pub route: String,
    /// In direct Stripe mode, the PaymentIntent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<String>,
}

/// An Ed25519 key, named by its JWK thumbprint.
#[derive(Clone)]
pub struct Key {
    /// The `kid` by which a token names this key.
    pub id: String,
    signing: SigningKey,
}

/// The RFC 7638 thumbprint of an Ed25519 public key.
pub fn thumbprint(public: &[u8; 32]) -> String {
    let jwk = json!({"crv": "Ed25519", "kty": "OKP", "x": URL_SAFE_NO_PAD.encode(public)});
    URL_SAFE_NO_PAD.encode(Sha256::digest(jwk.to_string()))
}

impl Key {
    /// The key that has this Ed25519 seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        let signing = SigningKey::from_bytes(seed);
        Self { id: thumbprint(signing.verifying_key().as_bytes()), signing }
    }

    /// The public key, as a JSON Web Key.
    pub fn jwk(&self) -> Value {
        let x = URL_SAFE_NO_PAD.encode(self.signing.verifying_key());
        json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.id, "x": x})
    }

    /// Every token of one key and one `kind` has this header, to the byte.
    fn header(&self, kind: &str) -> String {
        URL_SAFE_NO_PAD.encode(json!({"alg": "EdDSA", "kid": self.id, "typ": kind}).to_string())
    }

    /// Signs `claims` as a token whose `typ` is `kind`.
    pub fn sign(&self, kind: &str, claims: &impl Serialize) -> String {
        let signed =
            format!("{}.{}", self.header(kind), URL_SAFE_NO_PAD.encode(json!(claims).to_string()));
        format!(
            "{signed}.{}",
            URL_SAFE_NO_PAD.encode(self.signing.sign(signed.as_bytes()).to_bytes())
        )
    }

    /// The claims of a token of this `kind`, if this key signed it.
    pub fn verify<T: DeserializeOwned>(&self, kind: &str, token: &str) -> Option<T> {
        let (signed, signature) =
            token.rsplit_once('.').filter(|_| token.len() <= MAX_TOKEN_BYTES)?;
        signed.split_once('.').filter(|(header, _)| *header == self.header(kind))?;
        let signature = Signature::from_slice(&URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        self.signing.verify_strict(signed.as_bytes(), &signature).ok()?;
        unverified(token)
    }
}

/// What a token claims, whoever made it.
pub fn unverified<T: DeserializeOwned>(token: &str) -> Option<T> {
    let payload = token.split('.').nth(1).filter(|_| token.len() <= MAX_TOKEN_BYTES)?;
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

/// The member of `extensions` that carries a quote.
pub fn extension(id: &str, token: &str) -> Value {
    json!({
        "info": {"id": id, "quote": token},
        "schema": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {
                "id": {"type": "string", "pattern": "^[A-Za-z0-9_-]{16,128}$"},
                "quote": {"type": "string", "minLength": 1, "maxLength": MAX_TOKEN_BYTES},
            },
            "required": ["id", "quote"],
            "additionalProperties": false,
        },
    })
}
