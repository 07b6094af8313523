//! The hashes that tie a payment to the request that it pays for.

use std::{borrow::Cow, sync::LazyLock};

use farebox_plane::rail::Bill;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

/// The digest of a request with no body.
pub static EMPTY_DIGEST: LazyLock<[u8; 32]> = LazyLock::new(|| Sha256::digest([]).into());

/// What a request buys from. For a bill that is its account, since the listing that is owed changes
/// as debts are paid while the request stays the same.
pub fn subject<'a>(listing: &'a str, bill: Option<&'a Bill>) -> &'a str {
    bill.map_or(listing, |bill| &bill.account)
}

pub fn fingerprint(listing: &str, method: &str, url: &str, body_digest: &[u8]) -> [u8; 32] {
    hash(&[listing.as_bytes(), method.as_bytes(), after_origin(url).as_bytes(), body_digest])
}

/// The fingerprint of a request as the target of a redirect. Each client escapes a `Location` in
/// its own way, so the escapes do not count. The price is looked up again when it arrives.
pub fn as_target(listing: &str, method: &str, url: &str, body_digest: &[u8]) -> [u8; 32] {
    let target = Cow::from(percent_decode_str(after_origin(url).trim_end_matches('?')));
    hash(&[listing.as_bytes(), method.as_bytes(), &target, body_digest, b"target"])
}

/// The origin is left out of a fingerprint, so that a change of `public_url` strands nobody.
fn after_origin(url: &str) -> &str {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    after_scheme.find(['/', '?']).map_or("", |at| &after_scheme[at..])
}

fn hash(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
