//! An API key whose budget has `autoPay`. The key is the proof, and the payload is a `nonce` that
//! `Settle` makes up for each request.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{Clock, Principal};
use farebox_wire::{AUTO_PAY, LEDGER_NETWORK, SettlementId, x402::Malformed};
use sha2::{Digest, Sha256};

use super::Scheme;
use crate::{
    claim::{
        budget::KEY_SIGNER,
        credential::{Authorization, Credential, Identity},
        error::FlowError,
        quote::Quote,
        request::{NewPayment, PaymentRequest},
    },
    store::Store,
};

const NONCE_BYTES: std::ops::RangeInclusive<usize> = 16..=64;
/// As long as a signature is valid.
const LIFE_MS: i64 = 300_000;

pub struct AutoPay {
    pub store: Arc<dyn Store>,
    pub clock: Clock,
}

impl AutoPay {
    /// The caller, if its key may pay `quote`.
    async fn payer<'a>(
        &self,
        request: &'a PaymentRequest,
        quote: &Quote,
    ) -> Result<Option<&'a Principal>, FlowError> {
        let Some(caller) =
            request.principal.as_ref().filter(|_| quote.accepts.on(LEDGER_NETWORK).is_some())
        else {
            return Ok(None);
        };
        let budgets =
            self.store.budgets_of([(caller.org.clone(), caller.key_id.clone())].into()).await?;
        Ok(budgets.iter().any(|budget| budget.auto_pay).then_some(caller))
    }
}

fn nonce(credential: &Credential) -> Result<&str, Malformed> {
    let nonce = credential.text("nonce").filter(|nonce| NONCE_BYTES.contains(&nonce.len()));
    nonce.ok_or_else(|| Malformed::payload("a key's payment is named by 16 to 64 characters"))
}

#[async_trait]
impl Scheme for AutoPay {
    fn name(&self) -> &'static str {
        AUTO_PAY
    }

    /// An answer to HEAD is worth nothing. A client that says how it wants to pay has limits of its
    /// own, which paying by key would go around.
    async fn needs_no_credential(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
    ) -> Result<bool, FlowError> {
        let is_wanted = request.method != "HEAD" && request.field("accept-payment").is_none();
        Ok(is_wanted && self.payer(request, quote).await?.is_some())
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        let nonce = nonce(credential)?;
        Ok(Identity {
            id: SettlementId::of_kind(AUTO_PAY, nonce.as_bytes()),
            digest: Sha256::digest(nonce).into(),
        })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let caller = self.payer(payment.request, payment.quote).await?.ok_or_else(|| {
            FlowError::rejected(
                "auto_pay_off",
                "this key has no autoPay, or the listing does not take the ledger",
            )
        })?;
        Ok(Authorization {
            signer: format!("{KEY_SIGNER}{}", caller.key_id),
            // Receipts show it, so it must not be the credential.
            nonce: payment.id.to_string(),
            max_amount: payment.quote.amount,
            is_maximum: payment.quote.is_maximum,
            expires_ms: self.clock.wall_ms() + LIFE_MS,
            payer: Some(caller.org.clone()),
            can_serve_first: true,
            ..Authorization::default()
        })
    }
}
