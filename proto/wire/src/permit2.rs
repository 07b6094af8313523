//! Permit2 transfers: the payload of the `upto` scheme. The payer signs a maximum, and names the
//! one facilitator that may draw up to that much through x402's proxy contract.

use std::fmt;

use alloy_primitives::{Address, B256, Keccak256, U256, address, hex};
use alloy_sol_types::{Eip712Domain, SolStruct, sol};
use serde::{Deserialize, Serialize, de::Error};
use serde_json::{Value, json};

use crate::{
    SettlementId,
    evm::{self, Signer, decimal, strict_address},
    x402::{Broken, Malformed, PaymentPayload, Requirements, sponsoring},
};

/// The Permit2 contract, which has the same address on every chain.
pub const PERMIT2: Address = address!("0x000000000022D473030F116dDEE9F6B43aC78BA3");
/// The x402 contract that draws on a permit. It too has one address on every chain.
pub const PROXY: Address = address!("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002");

/// The member of `extra` that names who may draw.
pub const FACILITATOR_ADDRESS: &str = "facilitatorAddress";
/// The member of `extra` that gives the least charge other than zero, in the units of `amount`.
pub const MIN_AMOUNT: &str = "minAmount";

/// The error reason when the payer has not approved Permit2 for the token.
pub const ALLOWANCE_REQUIRED: &str = "permit2_allowance_required";
/// The error reason when the permit is not signed by its payer.
pub const BAD_SIGNATURE: &str = "invalid_permit2_signature";
/// The error reason when the permit's deadline is too near, or past.
pub const EXPIRED: &str = "permit2_deadline_expired";
/// The error reason when the permit names another facilitator.
pub const WRONG_FACILITATOR: &str = "upto_facilitator_mismatch";

sol! {
    #[derive(Debug, PartialEq, Eq)]
    struct TokenPermissions { address token; uint256 amount; }

    #[derive(Debug, PartialEq, Eq)]
    struct Witness { address to; address facilitator; uint256 validAfter; }

    /// The typed data that a payer signs.
    #[derive(Debug, PartialEq, Eq)]
    struct PermitWitnessTransferFrom {
        TokenPermissions permitted;
        address spender;
        uint256 nonce;
        uint256 deadline;
        Witness witness;
    }
}

/// A permit, and how much is to be drawn from it. `Debug` leaves its signatures out.
#[derive(Clone, PartialEq, Eq)]
pub struct SignedPermit {
    /// The payer.
    pub from: Address,
    /// The maximum, the payee, the facilitator and the deadline.
    pub permit: PermitWitnessTransferFrom,
    /// The payer's signature on the permit.
    pub signature: Vec<u8>,
    /// The maximum, until the charge is known.
    pub drawn: U256,
    /// The payer's approval of Permit2, if the facilitator is to send it first.
    pub approval: Option<Approval>,
}

/// An EIP-2612 approval of Permit2, for a payer who has sent no transaction to give one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// How much Permit2 may move.
    pub value: U256,
    /// When the approval can no longer be sent, in Unix time.
    pub deadline: U256,
    /// The signature's `r`.
    pub r: B256,
    /// The signature's `s`.
    pub s: B256,
    /// The signature's recovery byte.
    pub v: u8,
}

fn domain(network: &str) -> Option<Eip712Domain> {
    let chain_id = U256::from(evm::chain_id(network)?);
    Some(Eip712Domain::new(Some("Permit2".into()), None, Some(chain_id), Some(PERMIT2), None))
}

fn facilitator(terms: &Requirements) -> Option<Address> {
    terms.extra.get(FACILITATOR_ADDRESS)?.as_str()?.parse().ok()
}

/// The member at `path`, whose parts are separated by dots.
fn field<T>(root: &Value, path: &str, read: fn(&str) -> Option<T>) -> Result<T, Malformed> {
    let member = path.split('.').fold(root, |parent, name| &parent[name]);
    let malformed = || Malformed::payload(format!("{path} is missing or malformed"));
    member.as_str().and_then(read).ok_or_else(malformed)
}

impl Approval {
    /// None if the client has only echoed the extension.
    fn of(payment: &PaymentPayload) -> Result<Option<Self>, Malformed> {
        let extension = payment.extensions.get(sponsoring::NAME);
        let Some(extension) = extension.filter(|it| !it["info"]["signature"].is_null()) else {
            return Ok(None);
        };
        let signature =
            field(extension, "info.signature", |text| evm::canonical(&hex::decode(text).ok()?))?;
        Ok(Some(Self {
            value: field(extension, "info.amount", decimal)?,
            deadline: field(extension, "info.deadline", decimal)?,
            r: B256::from_slice(&signature[..32]),
            s: B256::from_slice(&signature[32..64]),
            v: signature[64],
        }))
    }
}

impl SignedPermit {
    /// Signs the maximum that `terms` ask for, good from `now_secs` for as long as they allow.
    pub fn sign(signer: &Signer, terms: &Requirements, nonce: B256, now_secs: u64) -> Option<Self> {
        let (token, amount) = (terms.asset.parse().ok()?, decimal(&terms.amount)?);
        let (to, facilitator) = (terms.pay_to.parse().ok()?, facilitator(terms)?);
        let permit = PermitWitnessTransferFrom {
            permitted: TokenPermissions { token, amount },
            spender: PROXY,
            nonce: nonce.into(),
            deadline: U256::from(now_secs.saturating_add(terms.max_timeout_seconds)),
            witness: Witness { to, facilitator, validAfter: U256::ZERO },
        };
        let signature = signer.sign(permit.eip712_signing_hash(&domain(&terms.network)?));
        Some(Self { from: signer.address(), permit, signature, drawn: amount, approval: None })
    }

    /// Reads a payment. Each encoding of a signature by the payer's own key gives the same result.
    pub fn read(payment: &PaymentPayload) -> Result<Self, Malformed> {
        let read =
            Self { approval: Approval::of(payment)?, ..Self::from_payload(&payment.payload)? };
        let usual = evm::canonical(&read.signature).filter(|form| form[..] != read.signature);
        let usual = usual.map(|signature| Self { signature: signature.into(), ..read.clone() });
        Ok(usual.filter(|it| it.is_signed_by_key(&payment.accepted.network)).unwrap_or(read))
    }

    fn from_payload(payload: &Value) -> Result<Self, Malformed> {
        let address =
            |name| field(payload, &format!("permit2Authorization.{name}"), strict_address);
        let number = |name| field(payload, &format!("permit2Authorization.{name}"), decimal);
        // The specification prints a nonce in hex, and the stock clients send one in decimal.
        let nonce = |text: &str| match evm::strict_hex(text) {
            Some(bytes) => U256::try_from_be_slice(&bytes),
            None => decimal(text),
        };
        let amount = number("permitted.amount")?;
        let permit = PermitWitnessTransferFrom {
            permitted: TokenPermissions { token: address("permitted.token")?, amount },
            spender: address("spender")?,
            nonce: field(payload, "permit2Authorization.nonce", nonce)?,
            deadline: number("deadline")?,
            witness: Witness {
                to: address("witness.to")?,
                facilitator: address("witness.facilitator")?,
                validAfter: number("witness.validAfter")?,
            },
        };
        let signature = field(payload, "signature", |text| hex::decode(text).ok())?;
        Ok(Self { from: address("from")?, permit, signature, drawn: amount, approval: None })
    }

    /// Writes the `payload` member of a payment.
    pub fn to_payload(&self) -> Value {
        let PermitWitnessTransferFrom { permitted, spender, nonce, deadline, witness } =
            &self.permit;
        let text = |value: &dyn fmt::Display| value.to_string();
        json!({
            "signature": hex::encode_prefixed(&self.signature),
            "permit2Authorization": {
                "from": text(&self.from),
                "permitted": {"token": text(&permitted.token), "amount": text(&permitted.amount)},
                "spender": text(spender),
                "nonce": text(nonce),
                "deadline": text(deadline),
                "witness": {
                    "to": text(&witness.to),
                    "facilitator": text(&witness.facilitator),
                    "validAfter": text(&witness.validAfter),
                },
            },
        })
    }

    /// The same permit, to be drawn for the amount of `terms`, which must be within its maximum.
    pub fn drawing(self, terms: &Requirements) -> Result<Self, Broken> {
        let drawn = decimal(&terms.amount).filter(|drawn| *drawn <= self.permit.permitted.amount);
        let reason = "invalid_upto_evm_payload_settlement_exceeds_amount";
        let drawn = drawn.ok_or(Broken { reason, message: "the amount is over the maximum" })?;
        Ok(Self { drawn, ..self })
    }

    #[rustfmt::skip]
    pub(crate) fn check_terms(&self, terms: &Requirements) -> Result<(), Broken> {
        let PermitWitnessTransferFrom { permitted, spender, witness, .. } = &self.permit;
        let approves_it = self.approval.as_ref().is_none_or(|it| it.value == permitted.amount);
        [
            (*spender == PROXY, "invalid_permit2_spender", "`spender` is not the upto proxy"),
            (terms.pay_to.parse() == Ok(witness.to), "invalid_permit2_recipient_mismatch", "`to` is not the payee"),
            (facilitator(terms) == Some(witness.facilitator), WRONG_FACILITATOR, "`facilitator` is not that of the terms"),
            (decimal(&terms.amount) == Some(self.drawn), "permit2_amount_mismatch", "`amount` is not the maximum"),
            (terms.asset.parse() == Ok(permitted.token), "permit2_token_mismatch", "`token` is not the asset"),
            (approves_it, "permit2_2612_amount_mismatch", "the approval is not for the maximum"),
        ]
        .into_iter()
        .try_for_each(|(holds, reason, message)| Broken::unless(holds, reason, message))
    }

    pub(crate) fn check_time(&self, now_secs: u64, margin_secs: u64) -> Result<(), Broken> {
        let now = U256::from(now_secs);
        let begun = self.permit.witness.validAfter <= now;
        Broken::unless(begun, "permit2_not_yet_valid", "the permit is not valid yet")?;
        // A draw needs the approval too, and comes only after the answer.
        let approved_until = self.approval.as_ref().map_or(U256::MAX, |it| it.deadline);
        let lasts = now + U256::from(margin_secs) < self.permit.deadline.min(approved_until);
        Broken::unless(
            lasts,
            EXPIRED,
            "the permit ends too soon; sign for all of maxTimeoutSeconds",
        )
    }

    /// Whether the payer's own key signed the permit. Only the chain can check a contract wallet.
    pub fn is_signed_by_key(&self, network: &str) -> bool {
        let digest = domain(network).map(|domain| self.permit.eip712_signing_hash(&domain));
        digest.and_then(|digest| evm::recover(digest, &self.signature)) == Some(self.from)
    }

    /// The id of this payment, made from its payer and its nonce.
    pub fn settlement_id(&self) -> SettlementId {
        SettlementId::of(self.from, self.permit.nonce.into())
    }

    /// A hash of what was signed, its signature, and the amount that is drawn.
    pub fn digest(&self) -> [u8; 32] {
        let mut hash = Keccak256::new();
        hash.update(self.permit.eip712_hash_struct());
        hash.update(self.drawn.to_be_bytes::<32>());
        hash.update(&self.signature);
        hash.finalize().0
    }
}

/// This is a stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Stored {
    permit: Value,
    drawn: U256,
    approval: Option<Approval>,
}

impl Serialize for SignedPermit {
    fn serialize<S: serde::Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        let (permit, approval) = (self.to_payload(), self.approval.clone());
        Stored { permit, drawn: self.drawn, approval }.serialize(writer)
    }
}

impl<'de> Deserialize<'de> for SignedPermit {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let Stored { permit, drawn, approval } = Stored::deserialize(reader)?;
        Ok(Self { drawn, approval, ..Self::from_payload(&permit).map_err(D::Error::custom)? })
    }
}

impl fmt::Debug for SignedPermit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.permit.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn example() -> (Requirements, SignedPermit) {
        let [asset, pay_to, facilitator] = [1, 2, 3].map(Address::repeat_byte);
        let terms = json!({
            "scheme": "upto", "network": "eip155:8453", "amount": "5000", "asset": asset, "payTo": pay_to,
            "maxTimeoutSeconds": 60, "extra": {"facilitatorAddress": facilitator},
        });
        let (terms, signer) =
            (serde_json::from_value(terms).unwrap(), Signer::from_secret([7; 32]));
        let permit = SignedPermit::sign(&signer.unwrap(), &terms, B256::repeat_byte(9), 100);
        (terms, permit.unwrap())
    }

    #[test]
    fn a_mutated_permit_is_refused_or_is_the_same_payment() {
        let (terms, signed) = example();
        let (whole, mut rng, mut accepted) =
            (signed.to_payload().to_string(), StdRng::seed_from_u64(19), 0);
        for _ in 0..3_000 {
            let mut bytes = whole.clone().into_bytes();
            bytes[rng.random_range(0..whole.len())] =
                b"0123456789abcdefABCDEF\""[rng.random_range(0..23)];
            let payload = serde_json::from_slice(&bytes).unwrap_or_default();
            if let Ok(read) =
                SignedPermit::read(&PaymentPayload::translated(terms.clone(), payload))
                && read.check_terms(&terms).is_ok()
                && read.is_signed_by_key(&terms.network)
            {
                assert_eq!(
                    (read.settlement_id(), read.digest()),
                    (signed.settlement_id(), signed.digest())
                );
                accepted += 1;
            }
        }
        assert!((10..600).contains(&accepted), "{accepted}");
    }

    #[test]
    fn no_more_than_the_maximum_is_drawn_and_a_stored_permit_keeps_its_amount() {
        let (terms, signed) = example();
        let drawing = |amount: &str| {
            signed.clone().drawing(&Requirements { amount: amount.into(), ..terms.clone() })
        };
        assert!(drawing("5001").is_err() && drawing("5000").is_ok());
        let drawn = drawing("7").unwrap();
        assert!(drawn.check_terms(&terms).is_err() && drawn.digest() != signed.digest());
        assert_eq!(serde_json::from_value::<SignedPermit>(json!(drawn)).unwrap(), drawn);
    }
}
