//! The problem documents of Payment authentication.

use serde_json::json;

/// The media type of a problem document.
pub const PROBLEM_JSON: &str = "application/problem+json";

/// Why a request was not served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// It carried no payment.
    PaymentRequired,
    /// The payment is for too little.
    PaymentInsufficient,
    /// The challenge or the authorization has expired.
    PaymentExpired,
    /// The proof of payment does not hold.
    VerificationFailed,
    /// The server does not take this method or intent.
    MethodUnsupported,
    /// The credential cannot be decoded.
    MalformedCredential,
    /// The echoed challenge is not one that can be answered here.
    InvalidChallenge,
}

const ALL: [(Problem, &str, &str); 7] = [
    (Problem::PaymentRequired, "payment-required", "Payment required"),
    (Problem::PaymentInsufficient, "payment-insufficient", "Payment insufficient"),
    (Problem::PaymentExpired, "payment-expired", "Payment challenge expired"),
    (Problem::VerificationFailed, "verification-failed", "Payment verification failed"),
    (Problem::MethodUnsupported, "method-unsupported", "Payment method not supported"),
    (Problem::MalformedCredential, "malformed-credential", "Malformed payment credential"),
    (Problem::InvalidChallenge, "invalid-challenge", "Invalid payment challenge"),
];

impl Problem {
    /// The problem that has this code.
    pub fn of_code(code: &str) -> Option<Self> {
        ALL.iter().find(|(_, known, _)| *known == code).map(|(problem, ..)| *problem)
    }

    /// The last part of the document's `type`.
    pub fn code(self) -> &'static str {
        ALL[self as usize].1
    }

    /// The document's `title`.
    pub fn title(self) -> &'static str {
        ALL[self as usize].2
    }

    /// The body of an answer whose status is `status`.
    pub fn document(self, status: u16) -> String {
        json!({"type": format!("https://paymentauth.org/problems/{}", self.code()), "title": self.title(), "status": status}).to_string()
    }
}
