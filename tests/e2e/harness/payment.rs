use farebox_wire::{
    B256,
    eip3009::{SignedTransfer, TransferWithAuthorization, domain},
    evm::Signer,
    permit2::SignedPermit,
    x402::{PaymentPayload, PaymentRequired, encode_header},
};
use serde_json::Value;

/// A payment as JSON, so that a test can tamper with it.
#[derive(Clone)]
pub struct Payment(pub Value);

impl Payment {
    pub fn new(challenge: &Value, signer: &Signer) -> Self {
        let challenge: PaymentRequired = serde_json::from_value(challenge.clone()).unwrap();
        let (terms, now_secs) =
            (&challenge.accepts[0], farebox_kit::Clock::system().wall_ms() as u64 / 1000);
        let nonce = B256::new(rand::random());
        let payload = match terms.scheme.as_str() {
            "upto" => SignedPermit::sign(signer, terms, nonce, now_secs).unwrap().to_payload(),
            _ => SignedTransfer::sign(signer, terms, nonce, now_secs).unwrap().to_payload(),
        };
        Self(serde_json::to_value(PaymentPayload::answering(&challenge, terms, payload)).unwrap())
    }

    pub fn transfer(&self) -> SignedTransfer {
        SignedTransfer::from_payload(&self.0["payload"]).unwrap()
    }

    pub fn id(&self) -> String {
        let permit = SignedPermit::read(&serde_json::from_value(self.0.clone()).unwrap());
        permit.map_or_else(|_| self.transfer().settlement_id(), |it| it.settlement_id()).to_string()
    }

    pub fn header(&self) -> String {
        encode_header(&self.0.to_string())
    }

    /// The body for a facilitator.
    pub fn order(&self) -> Value {
        serde_json::json!({"x402Version": 2, "paymentPayload": self.0, "paymentRequirements": self.0["accepted"]})
    }

    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut edited = self.clone();
        edit(&mut edited.0);
        edited
    }

    /// Changes the authorization, and signs it properly.
    pub fn resigned(
        &self,
        signer: &Signer,
        edit: impl FnOnce(&mut TransferWithAuthorization),
    ) -> Self {
        let mut authorization = self.transfer().authorization;
        edit(&mut authorization);
        let domain = domain(&serde_json::from_value(self.0["accepted"].clone()).unwrap()).unwrap();
        self.edited(|payment| {
            payment["payload"] = SignedTransfer::new(signer, authorization, &domain).to_payload()
        })
    }

    /// The same terms under another nonce.
    pub fn another(&self, signer: &Signer) -> Self {
        self.resigned(signer, |authorization| authorization.nonce = B256::new(rand::random()))
    }
}
