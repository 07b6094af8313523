//! `signup` and `[marketplace]`.

use farebox_wire::{networks::typed_rail, shares::Percent};
use serde::{Deserialize, Deserializer, de::Error};

/// Whether a stranger can create an org.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Signup {
    Open,
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MarketplaceConfig {
    /// What the operator keeps of each payment on the ledger or by card.
    pub fee_percent: Percent,
    /// The only rails that publishers may use. Empty means all.
    #[serde(deserialize_with = "rails")]
    pub rails: Vec<String>,
}

fn rails<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<String>, D::Error> {
    let typed = Vec::<String>::deserialize(reader)?;
    if typed.is_empty() {
        return Err(D::Error::custom("name at least one, or leave the key out to allow all"));
    }
    typed.iter().map(|rail| typed_rail(rail).map_err(D::Error::custom)).collect()
}
