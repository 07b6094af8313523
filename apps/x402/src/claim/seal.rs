//! What the rail hands to a browser and takes back later, under a MAC so that nothing is stored.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use farebox_wire::Usd;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

/// The names of the two schemes whose credentials are sealed.
pub const VOUCHER: &str = "voucher";
pub const PASS_COOKIE: &str = "pass-cookie";

/// Something that can be sealed. One that is sealed for one purpose is worthless for another.
pub trait Sealable: Serialize + DeserializeOwned {
    const PURPOSE: &str;
}

/// A price that a 402 page has shown, for the console to ask its visitor about.
#[derive(Serialize, Deserialize)]
pub struct ShownPrice {
    pub listing: String,
    pub url: String,
    pub max: Usd,
}

/// An org's leave to take one payment from its balance, for one URL.
#[derive(Serialize, Deserialize)]
pub struct Voucher {
    pub org: String,
    pub key_id: String,
    pub listing: String,
    /// See [`url_digest`].
    pub url: String,
    pub max: Usd,
    pub nonce: String,
    pub expires_ms: i64,
}

/// Says that a browser is that of a signer who has held a pass to a listing.
#[derive(Serialize, Deserialize)]
pub struct PassHolder {
    pub listing: String,
    pub signer: String,
    pub ends_ms: i64,
}

impl Sealable for ShownPrice {
    const PURPOSE: &str = "price";
}

impl Sealable for Voucher {
    const PURPOSE: &str = VOUCHER;
}

impl Sealable for PassHolder {
    const PURPOSE: &str = PASS_COOKIE;
}

/// A URL can be too long for a cookie.
pub fn url_digest(url: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(url))
}

/// The key, which every replica derives from the same stored seed.
#[derive(Clone)]
pub struct Seal(Hmac<Sha256>);

impl Seal {
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(Hmac::new(&Sha512::new_with_prefix("farebox seal:").chain_update(seed).finalize()))
    }

    fn mac<T: Sealable>(&self, content: &T) -> Hmac<Sha256> {
        self.0.clone().chain_update(json!([T::PURPOSE, content]).to_string())
    }

    pub fn tag<T: Sealable>(&self, content: &T) -> String {
        URL_SAFE_NO_PAD.encode(self.mac(content).finalize().into_bytes())
    }

    pub fn is_tag_of<T: Sealable>(&self, content: &T, tag: &str) -> bool {
        URL_SAFE_NO_PAD.decode(tag).is_ok_and(|tag| self.mac(content).verify_slice(&tag).is_ok())
    }

    /// The purpose, the content and its tag, in characters that suit a cookie and a URL.
    pub fn close<T: Sealable>(&self, content: &T) -> String {
        [T::PURPOSE, &URL_SAFE_NO_PAD.encode(json!(content).to_string()), &self.tag(content)]
            .join(".")
    }

    pub fn open<T: Sealable>(&self, sealed: &str) -> Option<T> {
        let (content, tag) = sealed.strip_prefix(T::PURPOSE)?.strip_prefix('.')?.split_once('.')?;
        let content = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(content).ok()?).ok()?;
        self.is_tag_of(&content, tag).then_some(content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_text_that_this_key_sealed_opens() {
        let (seal, holder) = (
            Seal::new(&[1; 32]),
            PassHolder { listing: "l".into(), signer: "s".into(), ends_ms: 7 },
        );
        let sealed = seal.close(&holder);
        assert_eq!(seal.open::<PassHolder>(&sealed).unwrap().ends_ms, 7);
        assert!(Seal::new(&[2; 32]).open::<PassHolder>(&sealed).is_none());
        for at in 0..sealed.len() {
            let mut changed = sealed.clone().into_bytes();
            changed[at] ^= 1;
            assert!(
                seal.open::<PassHolder>(&String::from_utf8(changed).unwrap()).is_none(),
                "{at}"
            );
        }
    }
}
