//! The `eip2612GasSponsoring` extension: a payer approves Permit2 by a signature, and needs no gas.

use serde_json::{Value, json};

/// The extension's key in `extensions`.
pub const NAME: &str = "eip2612GasSponsoring";

/// What a challenge says. A client adds its approval to `info`.
pub fn declaration() -> Value {
    let needed =
        ["from", "asset", "spender", "amount", "nonce", "deadline", "signature", "version"];
    json!({"info": {"version": "1"}, "schema": {"type": "object", "required": needed}})
}
