//! Which settlements to list, and their sums.

use std::ops::Range;

use farebox_wire::Usd;
use serde::Deserialize;
use utoipa::ToSchema;

pub const ALL_TIME: Range<i64> = 0..i64::MAX;

/// Which side of its settlements an org asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Payer,
    Payee,
}

impl Role {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Payer => "payer",
            Self::Payee => "payee",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ReceiptStatus)]
pub enum Status {
    Settled,
    PartlyRefunded,
    Refunded,
    Voided,
    Owed,
}

#[derive(Clone, Debug)]
pub enum Party {
    Org(String, Role),
    /// What an address signed, and sent with no API key.
    Wallet(String),
    /// What an org has the fee or a split of.
    Partner(String),
}

#[derive(Clone, Debug)]
pub struct Filter {
    pub party: Party,
    pub created_ms: Range<i64>,
    pub listing: Option<String>,
    pub status: Option<Status>,
}

/// The payments that have ended with their payee.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub payments: i64,
    pub gross: Usd,
    pub refunded: Usd,
}

impl Filter {
    /// Whether it leaves out some days or some listings.
    pub fn is_narrow(&self) -> bool {
        self.created_ms != ALL_TIME || self.listing.is_some()
    }
}
