//! `Authorization: Payment`, and the order in which it is checked.

use serde::Deserialize;
use serde_json::Value;

use super::{Challenge, INTENT, METHOD, Problem, decode};

const MAX_SPT_BYTES: usize = 4 * 1024;
const MAX_EXTERNAL_ID_BYTES: usize = 255;

/// It has no `Debug`, so that its token cannot reach a log.
#[derive(Clone)]
pub struct Credential {
    /// The challenge, as the client echoed it.
    pub challenge: Challenge,
    /// The shared payment token.
    pub spt: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Payload {
    spt: String,
    external_id: Option<String>,
}

/// What a sound credential's challenge asked for.
#[derive(Debug, PartialEq)]
pub struct Charge {
    /// The amount, in US cents.
    pub cents: u64,
    /// What the server bound to the challenge for its own use.
    pub opaque: Value,
    /// When the challenge expires, in Unix time.
    pub expires_secs: i64,
}

impl Credential {
    /// Reads the token of the header. It does not check that the challenge is ours.
    pub fn parse(token: &str) -> Result<Self, Problem> {
        let malformed = Problem::MalformedCredential;
        let decoded = decode(token).ok_or(malformed)?;
        let challenge = Challenge::echoed_in(&decoded)?;
        if challenge.method != METHOD || challenge.intent != INTENT {
            return Err(Problem::MethodUnsupported);
        }
        let payload = decoded.get("payload").filter(|member| member.is_object());
        let Payload { spt, external_id } =
            Payload::deserialize(payload.ok_or(malformed)?).map_err(|_| malformed)?;
        let sound = spt.starts_with("spt_")
            && spt.len() <= MAX_SPT_BYTES
            && external_id.is_none_or(|id| (1..=MAX_EXTERNAL_ID_BYTES).contains(&id.len()));
        sound.then_some(Self { challenge, spt }).ok_or(malformed)
    }

    /// Checks the binding under any of `keys`, the expiry and the body's `digest`, and then reads
    /// `request` and `opaque`.
    pub fn verify(
        &self,
        keys: &[Vec<u8>],
        realm: &str,
        now_secs: i64,
        digest: Option<&str>,
    ) -> Result<Charge, Problem> {
        let (challenge, invalid) = (&self.challenge, Problem::InvalidChallenge);
        let expires_secs = challenge.check(keys, realm, now_secs)?;
        (challenge.digest.as_deref() == digest).then_some(()).ok_or(Problem::VerificationFailed)?;
        let request = decode(&challenge.request)
            .filter(|request| request["currency"] == "usd")
            .ok_or(invalid)?;
        let cents =
            request["amount"].as_str().and_then(|amount| amount.parse().ok()).ok_or(invalid)?;
        let opaque =
            challenge.opaque.as_deref().map_or(Some(Value::Null), decode).ok_or(invalid)?;
        Ok(Charge { cents, opaque, expires_secs })
    }
}
