//! Addresses, signing keys and associated token accounts.

use std::{fmt, str::FromStr};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};

/// An address, or a blockhash. It prints in base58.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; 32]);

/// SPL Token and Token-2022.
pub const TOKEN_PROGRAMS: [Key; 2] = [
    Key::literal("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA"),
    Key::literal("TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb"),
];
pub(super) const ACCOUNT_PROGRAM: Key =
    Key::literal("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL");

/// The text is not a Solana address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a Solana address is 32 bytes in base58")]
pub struct KeyError;

impl Key {
    pub(super) const fn literal(text: &str) -> Self {
        Self(bs58::decode(text.as_bytes()).into_array_const_unwrap())
    }

    /// This owner's associated account for `mint`, under a token `program`.
    pub fn token_account(self, mint: Self, program: Self) -> Self {
        let seeds = Sha256::new().chain_update(self.0).chain_update(program.0).chain_update(mint.0);
        let candidate = |bump: u8| {
            let hash = seeds.clone().chain_update([bump]).chain_update(ACCOUNT_PROGRAM.0);
            hash.chain_update("ProgramDerivedAddress").finalize().into()
        };
        // Half of all hashes are off the curve, so one of the first few is.
        let off_curve = (0..=u8::MAX)
            .rev()
            .map(candidate)
            .find(|bytes| VerifyingKey::from_bytes(bytes).is_err());
        Self(off_curve.unwrap_or_default())
    }

    pub(crate) fn signed(self, message: &[u8], signature: &[u8; 64]) -> bool {
        let key = VerifyingKey::from_bytes(&self.0);
        key.and_then(|key| key.verify_strict(message, &Signature::from_bytes(signature))).is_ok()
    }
}

impl FromStr for Key {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let mut bytes = [0; 32];
        (bs58::decode(text).onto(&mut bytes) == Ok(32)).then_some(Self(bytes)).ok_or(KeyError)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&bs58::encode(self.0).into_string())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// An ed25519 private key.
#[derive(Clone)]
pub struct Keypair(SigningKey);

/// The text is not a Solana private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a Solana key is 64 bytes, in base58 or as the JSON array that solana-keygen writes")]
pub struct SecretError;

impl Keypair {
    /// The pair that has this Ed25519 seed.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    /// The public key, which is also the address.
    pub fn key(&self) -> Key {
        Key(self.0.verifying_key().to_bytes())
    }

    /// The key as the JSON array that `solana-keygen` writes.
    pub fn to_secret(&self) -> String {
        serde_json::Value::from(self.0.to_keypair_bytes().to_vec()).to_string()
    }

    /// Signs `message` with Ed25519.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl FromStr for Keypair {
    type Err = SecretError;

    fn from_str(text: &str) -> Result<Self, SecretError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let bytes = serde_json::from_str(text).ok().or_else(|| bs58::decode(text).into_vec().ok());
        let bytes: [u8; 64] =
            bytes.and_then(|bytes: Vec<u8>| bytes.try_into().ok()).ok_or(SecretError)?;
        SigningKey::from_keypair_bytes(&bytes).map(Self).map_err(|_| SecretError)
    }
}
