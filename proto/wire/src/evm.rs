//! EVM addresses, signatures and signing keys.

use std::{fmt, str::FromStr};

use alloy_primitives::{Address, B256, U64, U256, eip191_hash_message, hex, uint};
use secp256k1::{
    Message,
    ecdsa::{RecoverableSignature, RecoveryId},
};

/// Half the order of secp256k1. A larger `s` is the malleated twin of another signature.
const HALF_ORDER: U256 =
    uint!(0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0_U256);

/// Why some text is not an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// It is not `0x` and 40 hex digits.
    #[error("an address is 0x and 40 hex digits")]
    Shape,
    /// Its mix of upper and lower case does not match EIP-55.
    #[error("the address fails its EIP-55 checksum; look for a typo")]
    Checksum,
}

/// Reads an address that a person supplied. Mixed case must be a valid checksum.
pub fn typed_address(text: &str) -> Result<Address, AddressError> {
    let text = text.trim();
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let address = strict_hex(&format!("0x{digits}"))
        .and_then(|bytes| Address::try_from(bytes.as_slice()).ok())
        .ok_or(AddressError::Shape)?;
    let mixed = digits.contains(char::is_lowercase) && digits.contains(char::is_uppercase);
    if mixed && address.to_string()[2..] != *digits {
        return Err(AddressError::Checksum);
    }
    Ok(address)
}

/// Decodes `0x` and an even number of hex digits, and nothing else.
pub fn strict_hex(text: &str) -> Option<Vec<u8>> {
    // The decoder strips one prefix itself, so a doubled prefix fails.
    text.starts_with("0x").then(|| hex::decode(text).ok())?
}

/// Reads an address in a signed payload. Its case does not count.
pub(crate) fn strict_address(text: &str) -> Option<Address> {
    Address::try_from(strict_hex(text)?.as_slice()).ok()
}

/// Reads a number in a signed payload: decimal digits, and nothing else.
pub(crate) fn decimal(text: &str) -> Option<U256> {
    let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    digits.then(|| U256::from_str_radix(text, 10).ok())?
}

/// The chain id of a CAIP-2 `eip155:` network.
pub fn chain_id(network: &str) -> Option<u64> {
    network.strip_prefix("eip155:")?.parse().ok()
}

/// The signer of `digest`, under USDC's rules: 65 bytes, low `s`, and `v` of 27 or 28.
pub fn recover(digest: B256, signature: &[u8]) -> Option<Address> {
    let (compact, [v @ (27 | 28)]) = signature.split_at_checked(64)? else { return None };
    if U256::from_be_slice(&compact[32..]) > HALF_ORDER {
        return None;
    }
    let signature = RecoverableSignature::from_compact(compact, RecoveryId::from_u8_masked(v - 27));
    let key = signature.ok()?.recover(Message::from_digest(digest.0)).ok()?;
    Some(Address::from_raw_public_key(&key.serialize_uncompressed()[1..]))
}

/// Rewrites a signature as [`recover`] takes it. Signers also write `v` as 0 or 1, with a chain id
/// in it as EIP-155 does, or inside `s` as EIP-2098 does.
pub fn canonical(signature: &[u8]) -> Option<[u8; 65]> {
    let (r_and_s, v) = signature.split_first_chunk::<64>()?;
    let mut canonical = [0; 65];
    canonical[..64].copy_from_slice(r_and_s);
    let is_odd = match U64::try_from_be_slice(v).filter(|_| v.len() <= 8)?.to::<u64>() {
        _ if v.is_empty() => {
            canonical[32] &= 0x7f;
            r_and_s[32] >= 0x80
        }
        _ if v.len() > 1 && v[0] == 0 => return None,
        v @ (0 | 1) => v == 1,
        v @ (27 | 28) => v == 28,
        // A longer `v` with this start is a usual signature with bytes after it.
        35.. if !matches!(v[0], 27 | 28) => v[v.len() - 1] % 2 == 0,
        _ => return None,
    };
    canonical[64] = 27 + u8::from(is_odd);
    Some(canonical)
}

/// The signer of `digest`, from a signature in hex as any signer prints it.
pub fn recover_typed(digest: B256, signature: &str) -> Option<Address> {
    recover(digest, &canonical(&hex::decode(signature.trim()).ok()?)?)
}

/// The text that an address signs to pay from `org` without an API key.
pub fn link_message(org: &str, address: Address) -> String {
    format!("farebox:link:{org}:{address:#x}")
}

/// The EIP-191 digest of [`link_message`].
pub fn link_digest(org: &str, address: Address) -> B256 {
    eip191_hash_message(link_message(org, address))
}

/// A secp256k1 private key. It prints as its address.
#[derive(Clone)]
pub struct Signer {
    key: k256::ecdsa::SigningKey,
    address: Address,
}

/// The text or bytes are not a private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a private key is 64 hex digits, with or without 0x")]
pub struct KeyError;

impl Signer {
    /// Fails if `secret` is not a valid secp256k1 key.
    pub fn from_secret(secret: [u8; 32]) -> Result<Self, KeyError> {
        let key = k256::ecdsa::SigningKey::from_slice(&secret).map_err(|_| KeyError)?;
        let address = address_of(key.verifying_key());
        Ok(Self { key, address })
    }

    /// The address that this key signs for.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Signs a digest as `r`, `s` and `v`.
    pub fn sign(&self, digest: B256) -> Vec<u8> {
        let (signature, recovery) = self.key.sign_prehash_recoverable(digest.as_slice());
        [signature.to_bytes().as_slice(), &[27 + recovery.to_byte()]].concat()
    }

    /// The `proof` that links this address to `org`.
    pub fn link_proof(&self, org: &str) -> String {
        hex::encode_prefixed(self.sign(link_digest(org, self.address)))
    }
}

fn address_of(key: &k256::ecdsa::VerifyingKey) -> Address {
    Address::from_raw_public_key(&key.to_sec1_point(false).as_bytes()[1..])
}

impl FromStr for Signer {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        Self::from_secret(hex::decode_to_array(text).map_err(|_| KeyError)?)
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Signer({})", self.address)
    }
}

#[cfg(test)]
mod tests {
    use k256::ecdsa::{RecoveryId, Signature, VerifyingKey};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn both_curve_libraries_recover_the_signer() {
        let mut rng = StdRng::seed_from_u64(3);
        for _ in 0..100 {
            let signer = Signer::from_secret(rng.random()).unwrap();
            let digest = B256::new(rng.random());
            let signature = signer.sign(digest);
            let second_opinion = VerifyingKey::recover_from_prehash(
                digest.as_slice(),
                &Signature::from_slice(&signature[..64]).unwrap(),
                RecoveryId::from_byte(signature[64] - 27).unwrap(),
            );
            assert_eq!(recover(digest, &signature), Some(signer.address()));
            assert_eq!(address_of(&second_opinion.unwrap()), signer.address());
        }
    }

    #[test]
    fn only_the_canonical_form_of_a_signature_recovers() {
        let digest = B256::repeat_byte(9);
        let signature = Signer::from_secret([7; 32]).unwrap().sign(digest);
        let order = HALF_ORDER * U256::from(2) + U256::from(1);
        let high_s = order - U256::from_be_slice(&signature[32..64]);
        let twin = [&signature[..32], &high_s.to_be_bytes::<32>(), &[55 - signature[64]]].concat();
        let bare_v = [&signature[..64], &[signature[64] - 27]].concat();
        let padded = [&signature[..], &[0]].concat();
        for form in [&twin[..], &bare_v, &padded, &signature[..64], &[]] {
            assert_eq!(recover(digest, form), None);
        }
    }

    #[test]
    fn every_encoding_of_a_signature_has_one_canonical_form_and_high_s_has_none_that_recovers() {
        let mut rng = StdRng::seed_from_u64(8);
        for _ in 0..50 {
            let digest = B256::new(rng.random());
            let signature = Signer::from_secret(rng.random()).unwrap().sign(digest);
            let (r_and_s, odd) = (&signature[..64], signature[64] - 27);
            let mut compact = r_and_s.to_vec();
            compact[32] |= odd << 7;
            let on_base_sepolia = (84_532 * 2 + 35 + u32::from(odd)).to_be_bytes();
            let with_v = [&[odd][..], &[27 + odd], &[37 + odd], &on_base_sepolia[1..]];
            for form in with_v.map(|v| [r_and_s, v].concat()).into_iter().chain([compact]) {
                assert_eq!(canonical(&form).unwrap()[..], signature);
            }
            for v in [&[2][..], &[31], &[0, 27], &[27, 0], &[37; 9]] {
                assert_eq!(canonical(&[r_and_s, v].concat()), None);
            }
            let high_s =
                HALF_ORDER * U256::from(2) + U256::from(1) - U256::from_be_slice(&r_and_s[32..]);
            let twin = [&r_and_s[..32], &high_s.to_be_bytes::<32>(), &[1 - odd]].concat();
            assert_eq!(recover_typed(digest, &hex::encode(twin)), None);
        }
    }

    #[test]
    fn a_typed_address_may_differ_in_case_but_not_by_a_typo() {
        let clean = "0x857b06519E91e3A54538791bDbb0E22373e36b66";
        for text in [clean, &clean.to_lowercase(), &clean.to_uppercase(), &format!(" {clean}\n")] {
            assert_eq!(typed_address(text).unwrap().to_string(), clean);
        }
        assert_eq!(typed_address(&clean.replace("857", "858")), Err(AddressError::Checksum));
        assert_eq!(typed_address(&clean[..41]), Err(AddressError::Shape));
        assert_eq!(typed_address(&format!("0x{clean}")), Err(AddressError::Shape));
    }
}
