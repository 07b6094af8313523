//! The evidence that a scheme leaves for a backend. Claims keep it, so these are stored formats.

use serde::{Deserialize, Serialize};

/// The evidence of a claim that a crawler's token pays.
pub const BY_TOKEN: &str = "token";

/// What to ask of Stripe.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CardAction {
    /// `field` names the form field for the token. It is kept because the config can change, and
    /// Stripe refuses a repeated request that differs from the first.
    Charge {
        token: String,
        field: String,
    },
    Capture {
        intent: String,
    },
}
