//! EIP-3009 transfer authorizations: the payload of the `exact` scheme on EVM networks.

use std::{cell::RefCell, fmt, sync::LazyLock};

use alloy_primitives::{Address, B256, Keccak256, U256, hex, keccak256};
use alloy_sol_types::{Eip712Domain, SolStruct, sol};
use serde_json::{Value, json};

use crate::{
    SettlementId,
    evm::{self, Signer, decimal, strict_address},
    x402::{Broken, Malformed, Reason, Requirements},
};

sol! {
    /// The typed data that a payer signs.
    #[derive(Debug, PartialEq, Eq)]
    struct TransferWithAuthorization {
        address from;
        address to;
        uint256 value;
        uint256 validAfter;
        uint256 validBefore;
        bytes32 nonce;
    }
}

/// An authorization and its signature, which `Debug` leaves out.
#[derive(Clone, PartialEq, Eq)]
pub struct SignedTransfer {
    /// Who pays whom, how much, and when.
    pub authorization: TransferWithAuthorization,
    /// The payer's signature on it.
    pub signature: Vec<u8>,
}

/// The EIP-712 domain that `terms` state, if they state a whole one.
pub fn domain(terms: &Requirements) -> Option<Eip712Domain> {
    let extra = |key: &str| Some(terms.extra.get(key)?.as_str()?.to_owned().into());
    Some(Eip712Domain::new(
        Some(extra("name")?),
        Some(extra("version")?),
        Some(U256::from(evm::chain_id(&terms.network)?)),
        Some(terms.asset.parse().ok()?),
        None,
    ))
}

impl SignedTransfer {
    /// Signs a payment of exactly `terms`, good from `now_secs` for as long as they allow.
    pub fn sign(signer: &Signer, terms: &Requirements, nonce: B256, now_secs: u64) -> Option<Self> {
        let authorization = TransferWithAuthorization {
            from: signer.address(),
            to: terms.pay_to.parse().ok()?,
            value: decimal(&terms.amount)?,
            validAfter: U256::ZERO,
            validBefore: U256::from(now_secs.saturating_add(terms.max_timeout_seconds)),
            nonce,
        };
        Some(Self::new(signer, authorization, &domain(terms)?))
    }

    /// Signs any authorization under `domain`.
    pub fn new(
        signer: &Signer,
        authorization: TransferWithAuthorization,
        domain: &Eip712Domain,
    ) -> Self {
        let signature = signer.sign(authorization.eip712_signing_hash(domain));
        Self { authorization, signature }
    }

    /// Reads the `payload` member of a payment.
    pub fn from_payload(payload: &Value) -> Result<Self, Malformed> {
        fn field<T>(
            payload: &Value,
            name: &str,
            read: fn(&str) -> Option<T>,
        ) -> Result<T, Malformed> {
            payload["authorization"][name].as_str().and_then(read).ok_or_else(|| {
                Malformed::payload(format!("payload.authorization.{name} is missing or malformed"))
            })
        }
        let word = |text: &str| B256::try_from(evm::strict_hex(text)?.as_slice()).ok();
        Ok(Self {
            authorization: TransferWithAuthorization {
                from: field(payload, "from", strict_address)?,
                to: field(payload, "to", strict_address)?,
                value: field(payload, "value", decimal)?,
                validAfter: field(payload, "validAfter", decimal)?,
                validBefore: field(payload, "validBefore", decimal)?,
                nonce: field(payload, "nonce", word)?,
            },
            signature: payload["signature"]
                .as_str()
                // Python's libraries print it without the 0x.
                .and_then(|text| hex::decode(text).ok())
                .ok_or_else(|| Malformed::payload("payload.signature is missing or not hex"))?,
        })
    }

    /// Writes the `payload` member of a payment.
    pub fn to_payload(&self) -> Value {
        let signed = &self.authorization;
        json!({
            "signature": hex::encode_prefixed(&self.signature),
            "authorization": {
                "from": signed.from.to_string(),
                "to": signed.to.to_string(),
                "value": signed.value.to_string(),
                "validAfter": signed.validAfter.to_string(),
                "validBefore": signed.validBefore.to_string(),
                "nonce": signed.nonce.to_string(),
            },
        })
    }

    pub(crate) fn check_terms(&self, terms: &Requirements) -> Result<(), Broken> {
        let signed = &self.authorization;
        let (to, value) =
            (terms.pay_to.parse() == Ok(signed.to), decimal(&terms.amount) == Some(signed.value));
        Broken::unless(to, Reason::RecipientMismatch.as_str(), "`to` is not the payee")?;
        Broken::unless(value, Reason::ValueMismatch.as_str(), "`value` is not the price")
    }

    pub(crate) fn check_time(&self, now_secs: u64, margin_secs: u64) -> Result<(), Broken> {
        let (signed, now) = (&self.authorization, U256::from(now_secs));
        let (begun, lasts) =
            (signed.validAfter <= now, now + U256::from(margin_secs) < signed.validBefore);
        Broken::unless(begun, Reason::NotYetValid.as_str(), "the authorization is not valid yet")?;
        Broken::unless(lasts, Reason::Expired.as_str(), "the authorization has expired")
    }

    /// Rewrites the signature of the payer's own key as a token takes it, so that each of its
    /// encodings is the same credential. A smart wallet's signature stays as it is.
    pub(crate) fn normalised(self, terms: &Requirements) -> Self {
        let rewritten = evm::canonical(&self.signature).filter(|form| form[..] != self.signature);
        let Some((signature, domain)) = rewritten.and_then(|form| Some((form, domain(terms)?)))
        else {
            return self;
        };
        let rewritten = Self { signature: signature.into(), ..self.clone() };
        if rewritten.recover(&domain) == Some(self.authorization.from) { rewritten } else { self }
    }

    /// Who signed this under `domain`.
    pub fn recover(&self, domain: &Eip712Domain) -> Option<Address> {
        static TYPE_HASH: LazyLock<B256> =
            LazyLock::new(|| keccak256(TransferWithAuthorization::eip712_encode_type().as_bytes()));
        let signed =
            keccak256([TYPE_HASH.as_slice(), &self.authorization.eip712_encode_data()].concat());
        evm::recover(
            keccak256([&[0x19, 0x01], &separator(domain)[..], &signed[..]].concat()),
            &self.signature,
        )
    }

    /// The id of this payment, made from its payer and its nonce.
    pub fn settlement_id(&self) -> SettlementId {
        SettlementId::of(self.authorization.from, self.authorization.nonce)
    }

    /// A hash of every field and the signature. The id alone proves nothing, since receipts show
    /// its inputs; this recognises a returning credential without storing it.
    pub fn digest(&self) -> [u8; 32] {
        let mut hash = Keccak256::new();
        hash.update(self.authorization.eip712_encode_data());
        hash.update(&self.signature);
        hash.finalize().0
    }
}

/// It takes five hashes, and most payments share a domain with the one before.
fn separator(domain: &Eip712Domain) -> B256 {
    thread_local!(static LAST: RefCell<Option<(Eip712Domain, B256)>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| {
        last.take_if(|(known, _)| known != domain);
        last.get_or_insert_with(|| (domain.clone(), domain.separator())).1
    })
}

impl serde::Serialize for SignedTransfer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_payload().serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for SignedTransfer {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Self::from_payload(&Value::deserialize(reader)?).map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for SignedTransfer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.authorization.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values of the example in section 5.2.1 of the x402 version 2 specification.
    fn example() -> (Requirements, Value) {
        let terms = json!({
            "scheme": "exact", "network": "eip155:84532", "amount": "10000",
            "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
            "payTo": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
            "maxTimeoutSeconds": 60, "extra": {"name": "USDC", "version": "2"},
        });
        let payload = json!({
            "signature": "0x2d6a7588d6acca505cbf0d9a4a227e0c52c6c34008c8e8986a1283259764173608a2ce6496642e377d6da8dbbf5836e9bd15092f9ecab05ded3d6293af148b571c",
            "authorization": {
                "from": "0x857b06519E91e3A54538791bDbb0E22373e36b66",
                "to": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
                "value": "10000", "validAfter": "1740672089", "validBefore": "1740672154",
                "nonce": "0xf3746613c2d920b5fdabc0856f2aeb2d4f88ee6037b8cc5d04a71a4462f13480",
            },
        });
        (serde_json::from_value(terms).unwrap(), payload)
    }

    #[test]
    fn the_specifications_example_recovers_to_its_payer() {
        let (terms, payload) = example();
        let transfer = SignedTransfer::from_payload(&payload).unwrap();
        let signer = transfer.recover(&domain(&terms).unwrap()).unwrap();
        assert_eq!(signer.to_string(), "0x857b06519E91e3A54538791bDbb0E22373e36b66");
        assert_eq!(transfer.to_payload(), payload);
    }

    #[test]
    fn the_case_of_hex_digits_cannot_make_a_second_settlement_id() {
        let (_, payload) = example();
        let mut shouted = payload.clone();
        for name in ["from", "nonce"] {
            let digits = payload["authorization"][name].as_str().unwrap()[2..].to_uppercase();
            shouted["authorization"][name] = format!("0x{digits}").into();
        }
        let [first, second] = [payload, shouted].map(|p| SignedTransfer::from_payload(&p).unwrap());
        assert_eq!(first.settlement_id(), second.settlement_id());
        assert_eq!(first.digest(), second.digest());
    }

    #[test]
    fn signed_numbers_are_plain_decimal_strings() {
        for value in [json!(10000), json!("0x2710"), json!("1_0"), json!(""), json!("9".repeat(80))]
        {
            let (_, mut payload) = example();
            payload["authorization"]["value"] = value;
            let error = SignedTransfer::from_payload(&payload).unwrap_err();
            assert!(error.detail.contains("authorization.value"), "{error}");
        }
    }
}
