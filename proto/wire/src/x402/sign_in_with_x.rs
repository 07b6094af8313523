//! The `sign-in-with-x` extension: a challenge names a message, and a client that has paid before
//! signs that in place of a payment.

use alloy_primitives::hex;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{networks::Family, sign_in::SignIn};

/// The extension has the name of the header that carries a proof.
pub const NAME: &str = crate::headers::SIGN_IN_WITH_X;
/// How long a challenge can be answered.
const LIFE_MS: i64 = 300_000;
const SALT_BYTES: usize = 8;
const TAG_BYTES: usize = 16;

/// What a nonce is good for.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The scheme, the host and the port that were asked.
    pub origin: &'a str,
    /// The listing's id.
    pub listing: &'a str,
}

impl Scope<'_> {
    fn domain(&self) -> &str {
        self.origin.split_once("://").map_or(self.origin, |(_, domain)| domain)
    }

    fn mac(&self, key: &[u8], salt: &[u8], issued_at: Timestamp) -> Option<Hmac<Sha256>> {
        let scope = json!([NAME, self.origin, self.listing, issued_at.as_millisecond()]);
        Some(Hmac::new_from_slice(key).ok()?.chain_update(scope.to_string()).chain_update(salt))
    }

    /// What a challenge says. Its nonce is bound under `key`, so nothing has to be stored for it.
    pub fn declaration(
        &self,
        key: &[u8],
        salt: [u8; SALT_BYTES],
        now_ms: i64,
        networks: &[&str],
    ) -> Option<Value> {
        let issued_at = Timestamp::from_millisecond(now_ms).ok()?;
        let tag = self.mac(key, &salt, issued_at)?.finalize().into_bytes();
        let chain = |id: &&str| match Family::of_network(id) {
            Some(Family::Solana) => json!({"chainId": id, "type": "ed25519"}),
            _ => json!({"chainId": id, "type": "eip191"}),
        };
        let needed = [
            "domain",
            "address",
            "uri",
            "version",
            "chainId",
            "type",
            "nonce",
            "issuedAt",
            "signature",
        ];
        Some(json!({
            "info": {
                "domain": self.domain(), "uri": format!("{}/", self.origin), "version": "1",
                "statement": "Show that you hold a pass. This moves no money.",
                "nonce": hex::encode([&salt, &tag[..TAG_BYTES]].concat()),
                "issuedAt": format!("{issued_at:.3}"),
            },
            "supportedChains": networks.iter().map(chain).collect::<Vec<_>>(),
            "schema": {"type": "object", "required": needed},
        }))
    }

    /// Whether a message answers a challenge that was made for this scope under `key`.
    pub fn is_answered_by(&self, message: &SignIn, key: &[u8]) -> bool {
        let nonce: Option<[u8; SALT_BYTES + TAG_BYTES]> = hex::decode_to_array(&message.nonce).ok();
        message.domain == self.domain()
            && nonce.is_some_and(|nonce| {
                let (salt, tag) = nonce.split_at(SALT_BYTES);
                self.mac(key, salt, message.issued_at)
                    .is_some_and(|mac| mac.verify_truncated_left(tag).is_ok())
            })
    }
}

/// When a message stops being a proof.
pub fn expires_ms(message: &SignIn) -> i64 {
    let own_ms = message.expires_at.map_or(i64::MAX, Timestamp::as_millisecond);
    own_ms.min(message.issued_at.as_millisecond() + LIFE_MS)
}

/// What a client sends. It has no `Debug`, so that its signature cannot reach a log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proof {
    domain: String,
    address: String,
    statement: Option<String>,
    uri: String,
    version: String,
    chain_id: String,
    nonce: String,
    issued_at: String,
    expiration_time: Option<String>,
    not_before: Option<String>,
    request_id: Option<String>,
    #[serde(default)]
    resources: Vec<String>,
    /// The signature on the message, in its chain's usual encoding.
    pub signature: String,
}

impl Proof {
    /// Reads the value of `SIGN-IN-WITH-X`. It does not check the signature.
    pub fn from_header(value: &str) -> Option<Self> {
        let json = crate::json::parse(&super::decode_header(value.as_bytes()).ok()?).ok()?;
        serde_json::from_value(json).ok()
    }

    /// The text that its fields stand for, which is what was signed.
    pub fn message(&self) -> Option<String> {
        let Self { domain, address, uri, version, nonce, issued_at, .. } = self;
        let (chain, no_statement) = match Family::of_network(&self.chain_id)? {
            Family::Evm => ("Ethereum", "\n"),
            Family::Solana => ("Solana", ""),
        };
        let (_, chain_id) = self.chain_id.split_once(':')?;
        let statement =
            self.statement.as_ref().map_or(no_statement.into(), |it| format!("{it}\n\n"));
        let mut text = format!(
            "{domain} wants you to sign in with your {chain} account:\n{address}\n\n{statement}URI: {uri}\n\
             Version: {version}\nChain ID: {chain_id}\nNonce: {nonce}\nIssued At: {issued_at}"
        );
        for (name, value) in [
            ("Expiration Time", &self.expiration_time),
            ("Not Before", &self.not_before),
            ("Request ID", &self.request_id),
        ] {
            text.extend(value.as_ref().map(|value| format!("\n{name}: {value}")));
        }
        text.extend(self.resources.first().map(|_| "\nResources:"));
        text.extend(self.resources.iter().map(|resource| format!("\n- {resource}")));
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{Address, x402::encode_header};

    const HERE: Scope<'_> = Scope { origin: "https://a.example", listing: "one" };

    fn proof() -> String {
        let mut proof = HERE.declaration(b"key", [1; 8], 1_000, &[]).unwrap()["info"].take();
        proof["address"] = Address::repeat_byte(0xab).to_string().into();
        (proof["chainId"], proof["signature"]) = (json!("eip155:1"), json!("0x"));
        proof.to_string()
    }

    fn read(proof: &str) -> Option<SignIn> {
        SignIn::parse(&Proof::from_header(&encode_header(proof))?.message()?).ok()
    }

    #[test]
    fn a_nonce_is_good_for_one_origin_one_listing_and_one_key() {
        let message = read(&proof()).unwrap();
        assert!(HERE.is_answered_by(&message, b"key") && !HERE.is_answered_by(&message, b"other"));
        for elsewhere in
            [Scope { origin: "http://a.example", ..HERE }, Scope { listing: "two", ..HERE }]
        {
            assert!(!elsewhere.is_answered_by(&message, b"key"));
        }
    }

    #[test]
    fn a_mutated_proof_is_refused_or_keeps_its_nonce_and_its_time() {
        let (whole, mut rng, mut accepted) = (proof(), StdRng::seed_from_u64(19), 0);
        let nonce = read(&whole).unwrap().nonce;
        for _ in 0..3_000 {
            let mut bytes = whole.clone().into_bytes();
            bytes[rng.random_range(0..whole.len())] = rng.random_range(0..128);
            let message = read(str::from_utf8(&bytes).unwrap());
            if let Some(message) = message.filter(|it| HERE.is_answered_by(it, b"key")) {
                assert_eq!(
                    (message.nonce.to_lowercase(), expires_ms(&message)),
                    (nonce.clone(), 301_000)
                );
                accepted += 1;
            }
        }
        assert!((10..1_500).contains(&accepted), "{accepted}");
    }
}
