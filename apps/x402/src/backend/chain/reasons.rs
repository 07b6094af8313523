//! What facilitators' reasons mean. A reason that is not listed here proves nothing.
//!
//! The lists come from the source of the official TypeScript, Python and Go facilitators and of
//! x402-rs. Those that only Coinbase's `openapi.yaml` has are judged by their names.

/// What a reason is known to mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The payer lacks the funds. Nothing was broadcast.
    Short,
    /// The payment is invalid. Nothing was broadcast.
    Invalid,
    /// Our terms or the facilitator's set-up are at fault. Nothing was broadcast.
    Misconfigured,
    /// From `/verify` it is a verdict on the payment. From `/settle` it can follow a broadcast.
    InvalidBeforeSettling,
}

/// Facilitators spell one reason with any of these before it.
const PREFIXES: [&str; 4] =
    ["invalid_exact_evm_", "invalid_exact_svm_", "invalid_exact_solana_", "payload_"];

const SHORT: &[&str] = &[
    "insufficient_funds",
    "insufficient_balance",
    "transaction_sender_ata_not_found",
    "permit2_insufficient_balance",
];

#[rustfmt::skip]
const INVALID: &[&str] = &[
    // The envelope.
    "invalid_payload", "invalid_format", "invalid_scheme", "invalid_x402_version", "invalid_amount",
    "payload", "scheme", "unsupported_scheme", "network_mismatch", "chain_id_mismatch",
    "asset_mismatch", "accepted_requirements_mismatch",
    // The transfer.
    "recipient_mismatch", "authorization_value", "authorization_value_mismatch",
    "authorization_value_too_low", "authorization_valid_before", "authorization_valid_after",
    "authorization_typed_data_message", "invalid_payment_amount", "invalid_payment_early",
    "invalid_payment_expired", "self_send_not_allowed",
    // The signature, before any node is asked.
    "missing_signature", "signature_format", "signature_address", "signature_invalid",
    "non_canonical_signature", "undeployed_smart_wallet", "eip6492_factory_not_allowed",
    // A permit, before any broadcast.
    "unsupported_payload_type", "invalid_upto_evm_scheme", "invalid_upto_evm_network_mismatch",
    "invalid_permit2_spender", "invalid_permit2_recipient_mismatch", "permit2_deadline_expired",
    "permit2_not_yet_valid", "permit2_amount_mismatch", "permit2_token_mismatch",
    "permit2_allowance_required", "permit2_simulation_failed", "invalid_eip2612_extension_format",
    "eip2612_from_mismatch", "eip2612_asset_mismatch", "eip2612_spender_not_permit2",
    "eip2612_deadline_expired", "invalid_upto_evm_payload_settlement_exceeds_amount",
    // Screening.
    "authorization_from_address_kyt", "kyt_risk_detected", "request_blocked_by_location",
    // The dry run that comes before a broadcast.
    "transaction_simulation_failed", "transaction_simulation", "preflight_validation_failed",
    // A Solana transaction.
    "transaction", "transaction_could_not_be_decoded", "transaction_instructions",
    "transaction_instructions_length", "transaction_instructions_compute_limit_instruction",
    "transaction_instructions_compute_price_instruction",
    "transaction_instructions_compute_price_instruction_too_high",
    "transaction_instruction_not_spl_token_transfer_checked",
    "transaction_instruction_not_token_2022_transfer_checked",
    "transaction_not_a_transfer_instruction", "transaction_amount_mismatch",
    "transaction_transfer_to_incorrect_ata", "transaction_create_ata_instruction",
    "transaction_fee_payer_transferring_funds",
    "transaction_fee_payer_included_in_instruction_accounts", "no_transfer_instruction",
    "mint_mismatch", "amount_mismatch", "amount_insufficient", "memo_mismatch", "memo_count",
    "fee_payer_mismatch", "excessive_signers", "recipient_account_missing",
    "unknown_fourth_instruction", "unknown_fifth_instruction", "unknown_sixth_instruction",
    "unknown_seventh_instruction", "unknown_optional_instruction",
];

#[rustfmt::skip]
const MISCONFIGURED: &[&str] = &[
    "invalid_network", "invalid_payment_requirements", "invalid_bazaar_extension",
    "unsupported_chain", "amount_too_low", "required_amount", "extra_field",
    "missing_eip712_domain", "token_name_mismatch", "token_version_mismatch",
    "eip3009_not_supported", "asset_not_deployed_contract", "failed_to_get_network_config",
    "authorization_to_address_kyt", "missing_fee_payer", "invalid_fee_payer",
    "fee_payer_not_managed_by_facilitator", "transaction_receiver_ata_not_found",
    "transaction_cannot_derive_receiver_ata", "permit2_proxy_not_deployed", "upto_facilitator_mismatch",
];

/// The first two are about an earlier send. The rest are also guessed from a failed send's text.
const INVALID_BEFORE_SETTLING: &[&str] = &[
    "nonce_already_used",
    "duplicate_settlement",
    "signature",
    "invalid_signature",
    "invalid_permit2_signature",
];

pub fn meaning(reason: &str) -> Option<Meaning> {
    let stem =
        PREFIXES.iter().fold(reason, |rest, prefix| rest.strip_prefix(prefix).unwrap_or(rest));
    [
        (SHORT, Meaning::Short),
        (INVALID, Meaning::Invalid),
        (MISCONFIGURED, Meaning::Misconfigured),
        (INVALID_BEFORE_SETTLING, Meaning::InvalidBeforeSettling),
    ]
    .into_iter()
    .find_map(|(stems, meaning)| stems.contains(&stem).then_some(meaning))
}

/// The specification's word for a reason that facilitators spell in several ways.
pub fn usual(reason: &str) -> &str {
    match meaning(reason) {
        Some(Meaning::Short) => farebox_wire::x402::Reason::InsufficientFunds.as_str(),
        _ => reason,
    }
}

/// Whether a facilitator can give this reason for a payment that is not valid yet.
pub fn may_be_too_early(reason: &str) -> bool {
    ["valid_after", "payment_early", "simulation"].iter().any(|words| reason.contains(words))
}
