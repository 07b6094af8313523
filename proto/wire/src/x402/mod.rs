//! The messages of x402 version 2. Those of version 1 are in [`v1`].

pub mod bazaar;
mod facilitator;
mod header;
pub mod identifier;
pub mod mcp;
#[cfg(feature = "signatures")]
pub mod offer_receipt;
mod payment;
mod reason;
#[cfg(feature = "signatures")]
pub mod sign_in_with_x;
pub mod sponsoring;
pub mod v1;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    facilitator::{FacilitatorRequest, SETTLEMENT_PENDING, VerifyResponse},
    header::{
        MAX_HEADER_BYTES, PAYMENT_REQUIRED, PAYMENT_RESPONSE, PAYMENT_SIGNATURE, decode_header,
        encode_header,
    },
    payment::{Malformed, PaymentPayload},
    reason::{Broken, Reason},
};

/// The version of these messages.
pub const VERSION: u64 = 2;
/// The scheme in which a payer signs the price.
pub const EXACT: &str = "exact";
/// The scheme in which a payer signs a maximum, and is charged after being served.
pub const UPTO: &str = "upto";

/// An echo may leave out these members of `extra`, since some clients keep only those that they know.
const ONLY_INFORM: [&str; 2] = ["paymentFlow", "minAmount"];

/// The challenge of a 402.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PaymentRequired {
    pub x402_version: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub resource: Resource,
    pub accepts: Vec<Requirements>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extensions: Map<String, Value>,
}

/// What a challenge sells.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Keywords for the indexes that list it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

/// One way to pay: an entry of `accepts`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "openapi", schema(example = json!({
    "scheme": "exact", "network": "eip155:84532", "amount": "10000",
    "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
    "payTo": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
    "maxTimeoutSeconds": 300, "extra": {"name": "USDC", "version": "2"},
})))]
pub struct Requirements {
    pub scheme: String,
    pub network: String,
    pub amount: String,
    pub asset: String,
    pub pay_to: String,
    pub max_timeout_seconds: u64,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub extra: Map<String, Value>,
}

impl Requirements {
    /// Whether `echo` means the same as these terms. The case of an EVM address does not count.
    pub fn is_echoed_by(&self, echo: &Self) -> bool {
        let same_address = |ours: &str, theirs: &str| {
            ours == theirs || ours.starts_with("0x") && ours.eq_ignore_ascii_case(theirs)
        };
        self.scheme == echo.scheme
            && self.network == echo.network
            && self.amount == echo.amount
            && same_address(&self.asset, &echo.asset)
            && same_address(&self.pay_to, &echo.pay_to)
            && self.max_timeout_seconds == echo.max_timeout_seconds
            && echo.extra.iter().all(|(key, value)| self.extra.get(key) == Some(value))
            && self
                .extra
                .keys()
                .all(|key| ONLY_INFORM.contains(&&**key) || echo.extra.contains_key(key))
    }
}

/// The result of a settlement: the content of `PAYMENT-RESPONSE`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SettleResponse {
    pub success: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
    #[serde(default)]
    pub transaction: String,
    #[serde(default)]
    pub network: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
}
