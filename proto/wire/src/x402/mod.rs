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
    /// The version of x402.
    pub x402_version: u64,
    /// Why a payment is needed, or why the last one was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What is for sale.
    pub resource: Resource,
    /// The ways to pay, of which the buyer chooses one.
    pub accepts: Vec<Requirements>,
    /// Each extension's data, by its name.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extensions: Map<String, Value>,
}

/// What a challenge sells.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    /// Where it is.
    pub url: String,
    /// What it is, for people.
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
    /// How the amount is decided: `exact` or `upto`.
    pub scheme: String,
    /// The network's CAIP-2 id.
    pub network: String,
    /// The price, as a whole number of the asset's smallest unit.
    pub amount: String,
    /// The token's address.
    pub asset: String,
    /// The address that is paid.
    pub pay_to: String,
    /// How long the payment may take to complete.
    pub max_timeout_seconds: u64,
    /// What else the scheme needs, such as the token's EIP-712 domain.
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
    /// The money has moved.
    pub success: bool,
    /// If not, the x402 reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    /// The address that pays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
    /// The transaction's hash. It is empty if there is none.
    #[serde(default)]
    pub transaction: String,
    /// The network's CAIP-2 id.
    #[serde(default)]
    pub network: String,
    /// What was taken, in the asset's smallest unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
}
