//! The token that Coinbase's facilitator wants with each request: a short-lived JWT for that one route.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use farebox_kit::{Clock, config::CdpConfig, ids};
use reqwest::{Method, Url};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use url::Position;

const LIFE_SECS: i64 = 120;

pub struct Key {
    id: String,
    pair: Pair,
}

enum Pair {
    P256(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

/// Takes a secret as it comes out of the portal's JSON file, or a `.env`: perhaps in quotes, with `\n`.
fn read_pair(typed: &str) -> Option<Pair> {
    let text = typed.trim_matches(['"', '\'']).replace("\\n", "\n");
    if let Ok(pem) = PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        let pair =
            EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, pem.secret_der());
        return pair.ok().map(Pair::P256);
    }
    let bytes = STANDARD.decode(text.trim()).ok()?;
    let (seed, public) = bytes.split_at_checked(32)?;
    Ed25519KeyPair::from_seed_and_public_key(seed, public).ok().map(Pair::Ed25519)
}

impl Key {
    pub fn read(config: &CdpConfig) -> Result<Self, String> {
        let (id, secret) = (config.key_id.read()?, &config.key_secret);
        let pair = read_pair(&secret.read()?).ok_or_else(|| {
            format!("{secret:?} holds neither a P-256 key in PEM nor an Ed25519 key in base64")
        })?;
        Ok(Self { id: id.trim_matches(['"', '\'']).into(), pair })
    }

    /// None if the signer fails.
    pub fn token(&self, method: &Method, url: &Url) -> Option<String> {
        let algorithm = if matches!(self.pair, Pair::P256(_)) { "ES256" } else { "EdDSA" };
        let now_secs = Clock::system().wall_ms() / 1000;
        let header =
            json!({"alg": algorithm, "kid": self.id, "typ": "JWT", "nonce": ids::new_secret("")});
        let claims = json!({
            "sub": self.id, "iss": "cdp", "uris": [format!("{method} {}", &url[Position::BeforeHost..Position::AfterPath])],
            "iat": now_secs, "nbf": now_secs, "exp": now_secs + LIFE_SECS,
        });
        let signed =
            [header, claims].map(|part: Value| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = match &self.pair {
            Pair::P256(pair) => pair.sign(&SystemRandom::new(), signed.as_bytes()).ok()?,
            Pair::Ed25519(pair) => pair.sign(signed.as_bytes()),
        };
        Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}
