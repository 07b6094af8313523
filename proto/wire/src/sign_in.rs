//! Sign-in messages: EIP-4361, and the Solana form of it.

use std::fmt;

use alloy_primitives::{Address, eip191_hash_message};
use jiff::Timestamp;

use crate::{evm, networks::Family, solana};

/// The longest message that is read.
pub const MAX_BYTES: usize = 4096;
const ASKS: &str = " wants you to sign in with your ";
/// The fields, in the only order that they may have.
const FIELDS: [&str; 9] = [
    "URI: ",
    "Version: ",
    "Chain ID: ",
    "Nonce: ",
    "Issued At: ",
    "Expiration Time: ",
    "Not Before: ",
    "Request ID: ",
    "Resources:",
];

/// What a message says, as far as signing in depends on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignIn {
    /// The host, and its port if it has one.
    pub domain: String,
    /// In EIP-55 form, or in base58.
    pub address: String,
    /// What the signer is signing in to.
    pub uri: String,
    /// The server's random text, which ties the message to one challenge.
    pub nonce: String,
    /// When the message was made.
    pub issued_at: Timestamp,
    /// When it stops being valid.
    pub expires_at: Option<Timestamp>,
    /// When it starts being valid.
    pub not_before: Option<Timestamp>,
}

/// Why some text is not a sign-in message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotSignIn(&'static str);

fn chain_name(address: &str) -> &'static str {
    if Family::of_address(address) == Family::Solana { "Solana" } else { "Ethereum" }
}

impl SignIn {
    /// Reads a message. It checks the form, and neither the times nor a signature.
    pub fn parse(text: &str) -> Result<Self, NotSignIn> {
        if text.len() > MAX_BYTES {
            return Err(NotSignIn("it is over 4096 bytes"));
        }
        let mut lines = text.split('\n').peekable();
        let asked = lines.next().and_then(|line| line.strip_suffix(" account:")?.split_once(ASKS));
        let (origin, chain) = asked.ok_or(NotSignIn("its first line is not that of EIP-4361"))?;
        let address = lines.next().unwrap_or_default();
        let exact = match chain {
            "Ethereum" => Address::parse_checksummed(address, None).is_ok(),
            "Solana" => address.parse::<solana::Key>().is_ok(),
            _ => false,
        };
        if !exact {
            return Err(NotSignIn("its second line is not an EIP-55 or Solana address"));
        }
        let is_field = |line: &str| FIELDS.iter().any(|name| line.starts_with(name));
        let preamble: Vec<_> =
            std::iter::from_fn(|| lines.next_if(|line| !is_field(line))).collect();
        if !matches!(preamble[..], [""] | ["", ""] | ["", _, ""]) {
            return Err(NotSignIn("it may have one line of statement, between blank lines"));
        }
        let [uri, version, chain_id, nonce, issued_at, expires_at, not_before, _, resources] =
            FIELDS.map(|name| lines.next_if(|line| line.starts_with(name))?.strip_prefix(name));
        if !lines.all(|line| resources.is_some() && line.starts_with("- ")) {
            return Err(NotSignIn("it has a field that is unknown, repeated or out of order"));
        }
        if version != Some("1") || chain == "Ethereum" && chain_id.is_none() {
            return Err(NotSignIn("it needs `Version: 1` and a Chain ID"));
        }
        let nonce = nonce.filter(|nonce| {
            nonce.len() >= 8 && nonce.bytes().all(|byte| byte.is_ascii_alphanumeric())
        });
        let time = |text: Option<&str>| {
            text.map(str::parse).transpose().map_err(|_| NotSignIn("a time is not in RFC 3339"))
        };
        Ok(Self {
            domain: origin.split_once("://").map_or(origin, |(_, domain)| domain).to_owned(),
            address: address.to_owned(),
            uri: uri.ok_or(NotSignIn("it needs a URI"))?.to_owned(),
            nonce: nonce
                .ok_or(NotSignIn("it needs a Nonce of 8 or more letters and digits"))?
                .to_owned(),
            issued_at: time(issued_at)?.ok_or(NotSignIn("it needs an Issued At"))?,
            expires_at: time(expires_at)?,
            not_before: time(not_before)?,
        })
    }

    /// Whether the address's own key signed `text`. The signature is in hex, or for Solana in base58.
    pub fn is_signed(&self, text: &str, signature: &str) -> bool {
        match self.address.parse::<solana::Key>() {
            Ok(key) => {
                let mut bytes = [0; 64];
                bs58::decode(signature).onto(&mut bytes) == Ok(64)
                    && key.signed(text.as_bytes(), &bytes)
            }
            Err(_) => evm::recover_typed(eip191_hash_message(text), signature)
                .is_some_and(|signer| signer.to_string() == self.address),
        }
    }
}

impl fmt::Display for SignIn {
    /// An account is the same on every chain, so the message names the main one.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, address, uri, nonce, issued_at, .. } = self;
        let chain = chain_name(address);
        let chain_id = if chain == "Solana" { "mainnet" } else { "1" };
        write!(
            out,
            "{domain}{ASKS}{chain} account:\n{address}\n\nSign in to Farebox. This moves no money.\n\n"
        )?;
        write!(
            out,
            "URI: {uri}\nVersion: 1\nChain ID: {chain_id}\nNonce: {nonce}\nIssued At: {issued_at}"
        )?;
        self.expires_at.iter().try_for_each(|at| write!(out, "\nExpiration Time: {at}"))?;
        self.not_before.iter().try_for_each(|at| write!(out, "\nNot Before: {at}"))
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::hex;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_message_reads_back_and_no_change_to_it_keeps_its_signature() {
        let mut rng = StdRng::seed_from_u64(4361);
        for round in 0..200 {
            let (ethereum, solana) = (
                evm::Signer::from_secret(rng.random()).unwrap(),
                solana::Keypair::from_seed(rng.random()),
            );
            let mut time = || Timestamp::from_second(rng.random_range(0..4_000_000_000)).unwrap();
            let message = SignIn {
                domain: "pay.example.com:8402".into(),
                address: if round % 2 == 0 {
                    ethereum.address().to_string()
                } else {
                    solana.key().to_string()
                },
                uri: "https://pay.example.com:8402".into(),
                nonce: format!("nonce{round:04}"),
                issued_at: time(),
                expires_at: (round % 3 == 0).then(&mut time),
                not_before: (round % 5 == 0).then(&mut time),
            };
            let text = message.to_string();
            let signature = match round % 2 {
                0 => hex::encode_prefixed(ethereum.sign(eip191_hash_message(&text))),
                _ => bs58::encode(solana.sign(text.as_bytes())).into_string(),
            };
            assert_eq!(SignIn::parse(&text).as_ref(), Ok(&message));
            assert!(message.is_signed(&text, &signature));
            let mut changed = text.into_bytes();
            let at = rng.random_range(0..changed.len());
            changed[at] ^= rng.random_range(1..128);
            let changed = String::from_utf8(changed).unwrap();
            assert!(
                !SignIn::parse(&changed).is_ok_and(|read| read.is_signed(&changed, &signature))
            );
        }
    }

    #[test]
    fn a_repeated_field_is_refused() {
        let text = "a.test wants you to sign in with your Ethereum account:\n0x209693Bc6afc0C5328bA36FaF03C514EF312287C\n\n\nURI: https://a.test\nVersion: 1\nChain ID: 1\nNonce: 12345678\nIssued At: 2026-01-15T09:30:00.000Z";
        assert!(SignIn::parse(&format!("{text}\nResources:\n- https://a.test/terms")).is_ok());
        assert!(SignIn::parse(&format!("{text}\nNonce: 87654321")).is_err());
    }
}
