//! The MCP transport: the keys of `_meta`.

/// In a call: the payment, as an object or in base64.
pub const PAYMENT: &str = "x402/payment";
/// In a result: the settlement.
pub const PAYMENT_RESPONSE: &str = "x402/payment-response";
/// In a result: the challenge, for clients that send their payment in base64.
pub const ERROR: &str = "x402/error";
/// In a call: what `Idempotency-Key` is to HTTP. Few clients can set a header for one call.
pub const IDEMPOTENCY_KEY: &str = "farebox/idempotency-key";
/// In a result: the error is Farebox's own, and not the tool's.
pub const OWN_ERROR: &str = "farebox/error";
