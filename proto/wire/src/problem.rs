//! The problem documents of Payment authentication.

use serde_json::json;

pub const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    PaymentRequired,
    PaymentInsufficient,
    PaymentExpired,
    VerificationFailed,
    MethodUnsupported,
    MalformedCredential,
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
    pub fn of_code(code: &str) -> Option<Self> {
        ALL.iter().find(|(_, known, _)| *known == code).map(|(problem, ..)| *problem)
    }

    pub fn code(self) -> &'static str {
        ALL[self as usize].1
    }

    pub fn title(self) -> &'static str {
        ALL[self as usize].2
    }

    /// The body of an answer whose status is `status`.
    pub fn document(self, status: u16) -> String {
        json!({"type": format!("https://paymentauth.org/problems/{}", self.code()), "title": self.title(), "status": status}).to_string()
    }
}
