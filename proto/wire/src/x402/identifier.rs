//! The `payment-identifier` extension: an idempotency key inside a payment.

use serde_json::{Value, json};

/// The extension's key in `extensions`.
pub const NAME: &str = "payment-identifier";

/// What a challenge says to offer the extension.
pub fn declaration() -> Value {
    json!({
        "info": {"required": false},
        "schema": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {
                "required": {"type": "boolean"},
                "id": {"type": "string", "minLength": 16, "maxLength": 128},
            },
            "required": ["required"],
        },
    })
}

/// Whether `id` has the length and alphabet that the extension requires.
pub fn is_valid(id: &str) -> bool {
    (16..=128).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
