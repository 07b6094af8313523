//! The `offer-receipt` extension: a seller's signature on its terms, and on a purchase.
//!
//! Each is a compact JWS whose `kid` is a `did:key`, so anyone can check it without calling us.

use alloy_primitives::keccak256;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};

use super::Requirements;

/// The extension's key in `extensions`.
pub const NAME: &str = "offer-receipt";
/// The multicodec prefix of an Ed25519 public key.
const ED25519: [u8; 2] = [0xed, 0x01];

/// What a receipt says.
pub struct Purchase<'a> {
    /// The network's CAIP-2 id.
    pub network: &'a str,
    /// What was bought.
    pub resource_url: &'a str,
    /// The address that paid.
    pub payer: &'a str,
    /// The transaction that moved the money.
    pub transaction: &'a str,
    /// When the receipt is signed, in Unix time.
    pub issued_secs: i64,
}

/// The key that signs offers and receipts.
#[derive(Clone)]
pub struct Issuer {
    key: SigningKey,
    /// The public key, in multibase.
    pub public: String,
}

impl Issuer {
    /// The issuer that has this Ed25519 seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        let key = SigningKey::from_bytes(seed);
        let public = bs58::encode([&ED25519[..], key.verifying_key().as_bytes()].concat());
        Self { public: format!("z{}", public.into_string()), key }
    }

    /// A key of its own for `name`, which is always the same.
    pub fn derive(&self, name: &str) -> Self {
        Self::new(&keccak256([self.key.as_bytes(), name.as_bytes()].concat()).0)
    }

    /// The `did:key` from which anyone can get the public key.
    pub fn did(&self) -> String {
        format!("did:key:{}", self.public)
    }

    /// A signed offer of the entry of `accepts` at `index`.
    pub fn offer(&self, index: usize, terms: &Requirements, url: &str, now_secs: i64) -> Value {
        let offer = json!({
            "version": 1, "resourceUrl": url, "scheme": terms.scheme, "network": terms.network,
            "asset": terms.asset, "payTo": terms.pay_to, "amount": terms.amount,
            "validUntil": now_secs + terms.max_timeout_seconds as i64,
        });
        json!({"format": "jws", "acceptIndex": index, "signature": self.sign(&offer)})
    }

    /// The extension for a settlement's response.
    pub fn receipt(&self, purchase: &Purchase<'_>) -> Value {
        let receipt = json!({
            "version": 1, "network": purchase.network, "resourceUrl": purchase.resource_url,
            "payer": purchase.payer, "issuedAt": purchase.issued_secs, "transaction": purchase.transaction,
        });
        let signed = json!({"format": "jws", "signature": self.sign(&receipt)});
        json!({"info": {"receipt": signed}, "schema": {"type": "object", "required": ["receipt"]}})
    }

    fn sign(&self, payload: &Value) -> String {
        let encode = |value: &Value| {
            URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(value).unwrap_or_default())
        };
        let signed =
            format!("{}.{}", encode(&json!({"alg": "EdDSA", "kid": self.did()})), encode(payload));
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.key.sign(signed.as_bytes()).to_bytes()))
    }
}

/// The extension for a challenge.
pub fn declaration(offers: &[Value]) -> Value {
    json!({"info": {"offers": offers}, "schema": {"type": "object", "required": ["offers"]}})
}
