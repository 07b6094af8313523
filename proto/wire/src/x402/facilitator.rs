//! The messages of a facilitator's `/verify` and `/settle`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Malformed, PaymentPayload, Reason, Requirements, VERSION};
use crate::json;

/// The `errorReason` of a settlement that has no outcome yet.
pub const SETTLEMENT_PENDING: &str = "settlement_pending";

/// The body of both requests.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FacilitatorRequest {
    x402_version: u64,
    /// What the buyer sent.
    pub payment_payload: PaymentPayload,
    /// The seller's terms, which the payment must meet.
    pub payment_requirements: Requirements,
}

impl FacilitatorRequest {
    /// A request in x402 version 2.
    pub fn new(payment_payload: PaymentPayload, payment_requirements: Requirements) -> Self {
        Self { x402_version: VERSION, payment_payload, payment_requirements }
    }

    /// Reads the body of a request.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut body = json::parse(bytes).ok().filter(Value::is_object).ok_or_else(|| {
            Malformed::payload("the body must be a JSON object with no repeated key")
        })?;
        if body["x402Version"] != VERSION {
            return Err(Malformed::version());
        }
        let payment = PaymentPayload::from_value(body["paymentPayload"].take())?;
        let terms =
            serde_json::from_value(body["paymentRequirements"].take()).map_err(|_| Malformed {
                reason: Reason::InvalidRequirements,
                detail: "`paymentRequirements` is incomplete or of the wrong type".into(),
            })?;
        Ok(Self::new(payment, terms))
    }
}

/// The answer of `/verify`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VerifyResponse {
    /// The payment would settle now.
    pub is_valid: bool,
    /// If not, the x402 reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid_reason: Option<String>,
    /// The address that pays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
}
