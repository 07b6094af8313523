//! The HTTP transport: JSON in padded, standard base64.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::Malformed;

/// The header of a 402 that carries the terms.
pub const PAYMENT_REQUIRED: &str = "payment-required";
/// The request header that carries a payment.
pub const PAYMENT_SIGNATURE: &str = "payment-signature";
/// The response header that says how a payment settled.
pub const PAYMENT_RESPONSE: &str = "payment-response";

/// The longest header value that is read.
pub const MAX_HEADER_BYTES: usize = 64 * 1024;

/// The header value for a JSON message.
pub fn encode_header(json: &str) -> String {
    base64_simd::STANDARD.encode_to_string(json)
}

/// The JSON in a header value. Base64url and missing padding are refused, not repaired.
pub fn decode_header(value: &[u8]) -> Result<Vec<u8>, Malformed> {
    if value.len() > MAX_HEADER_BYTES {
        return Err(Malformed::payload("the header is longer than 64 KiB"));
    }
    STANDARD
        .decode(value)
        .map_err(|_| Malformed::payload("the header is not standard base64 with padding"))
}
