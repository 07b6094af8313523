//! The method `evm`: an EIP-3009 authorization whose nonce is the hash of its challenge.

use alloy_primitives::keccak256;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Challenge, INTENT, Problem, decode, encode, is_plain, timestamp};
use crate::{
    B256,
    x402::{EXACT, PaymentPayload, Requirements},
};

/// The method's name in a challenge.
pub const METHOD: &str = "evm";
const CREDENTIAL_TYPE: &str = "authorization";
/// Every asset that Farebox takes counts in millionths.
const DECIMALS: u8 = 6;

/// The encoded `request` that asks for `terms`. None unless they are `exact`, on an EVM network.
pub fn request(terms: &Requirements) -> Option<String> {
    let chain_id = crate::evm::chain_id(&terms.network).filter(|_| terms.scheme == EXACT)?;
    let details = json!({
        "chainId": chain_id,
        "credentialTypes": [CREDENTIAL_TYPE],
        "decimals": DECIMALS,
        // Not in the draft. A client needs it for a token that it does not know, such as the ledger's.
        "eip712": {"name": terms.extra.get("name")?, "version": terms.extra.get("version")?},
    });
    Some(encode(&json!({
        "amount": terms.amount, "currency": terms.asset, "methodDetails": details, "recipient": terms.pay_to,
    })))
}

/// The `WWW-Authenticate` value that asks for an encoded `request`. `nonce` makes it unlike any
/// other, and so does the same for the payment that answers it. It must need no escaping in JSON.
pub fn challenge(
    key: &[u8],
    realm: &str,
    request: &str,
    expires_secs: i64,
    nonce: &str,
) -> Option<String> {
    let opaque = URL_SAFE_NO_PAD.encode([r#"{"nonce":""#, nonce, r#""}"#].concat());
    let unbound = Challenge {
        id: "",
        realm,
        method: METHOD,
        intent: INTENT,
        request,
        expires: &timestamp(expires_secs),
        digest: None,
        opaque: Some(&opaque),
    };
    // The other values are our own, or are in base64.
    Challenge { id: unbound.binding(key).as_str(), ..unbound }
        .render_plain()
        .filter(|_| is_plain(realm))
}

/// The `nonce` that a challenge was made with.
pub fn nonce_of(challenge: &Challenge) -> Option<String> {
    decode(challenge.opaque.as_ref()?)?["nonce"].as_str().map(String::from)
}

/// The value of `Payment-Receipt`.
pub fn receipt(challenge: &Challenge, network: &str, transaction: &str, unix_secs: i64) -> String {
    encode(&json!({
        "chainId": crate::evm::chain_id(network), "challengeId": challenge.id, "method": METHOD,
        "reference": transaction, "status": "success", "timestamp": timestamp(unix_secs),
    }))
}

/// The nonces that tie an authorization to `challenge`: the stock clients' and the draft's.
pub fn authorization_nonces(challenge: &Challenge) -> [B256; 2] {
    let Challenge { id, realm, .. } = challenge;
    [keccak256(json!([id, realm]).to_string()), keccak256([id.as_str(), realm].concat())]
}

/// It has no `Debug`, so that its signature cannot reach a log.
pub struct Credential {
    /// The challenge, as the client echoed it.
    pub challenge: Challenge,
    /// The same authorization, as x402 would carry it.
    pub payment: PaymentPayload,
}

impl Credential {
    /// Reads the token of the header. It does not check that the challenge is ours.
    pub fn parse(token: &str) -> Result<Self, Problem> {
        let mut decoded = decode(token).ok_or(Problem::MalformedCredential)?;
        let challenge = Challenge::echoed_in(&decoded)?;
        let Value::Object(mut signed) = decoded["payload"].take() else {
            return Err(Problem::MalformedCredential);
        };
        let is_authorization = signed.remove("type").is_some_and(|kind| kind == CREDENTIAL_TYPE);
        if challenge.method != METHOD || challenge.intent != INTENT || !is_authorization {
            return Err(Problem::MethodUnsupported);
        }
        let terms = decode(&challenge.request).and_then(|request| terms_of(&request));
        let payload = json!({"signature": signed.remove("signature"), "authorization": signed});
        let payment = PaymentPayload::translated(terms.ok_or(Problem::InvalidChallenge)?, payload);
        Ok(Self { challenge, payment })
    }
}

fn terms_of(request: &Value) -> Option<Requirements> {
    let (details, text) =
        (&request["methodDetails"], |name: &str| request[name].as_str().map(String::from));
    Some(Requirements {
        scheme: EXACT.into(),
        network: format!("eip155:{}", details["chainId"].as_u64()?),
        amount: text("amount")?,
        asset: text("currency")?,
        pay_to: text("recipient")?,
        extra: details["eip712"].as_object()?.clone(),
        ..Requirements::default()
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_mutated_credential_is_refused_or_keeps_its_terms() {
        let terms = json!({
            "scheme": "exact", "network": "eip155:8453", "amount": "5", "asset": "0xa", "payTo": "0xb",
            "maxTimeoutSeconds": 0, "extra": {"name": "USDC", "version": "2"},
        });
        let terms: Requirements = serde_json::from_value(terms).unwrap();
        let asked = challenge(b"key", "a.example", &request(&terms).unwrap(), 100, "n");
        let asked = Challenge::parse(&asked.unwrap()).unwrap();
        let whole =
            json!({"challenge": asked, "payload": {"type": "authorization", "signature": "0x00"}})
                .to_string();
        let (mut rng, mut accepted) = (StdRng::seed_from_u64(18), 0);
        for _ in 0..2_000 {
            let mut bytes = whole.clone().into_bytes();
            bytes[rng.random_range(0..whole.len())] = rng.random_range(0..128);
            if let Ok(read) = Credential::parse(&URL_SAFE_NO_PAD.encode(bytes))
                && read.challenge.check([b"key"], "a.example", 99).is_ok()
            {
                assert_eq!(
                    (&read.payment.accepted, nonce_of(&read.challenge)),
                    (&terms, Some("n".into()))
                );
                accepted += 1;
            }
        }
        assert!((10..500).contains(&accepted), "{accepted}");
    }
}
