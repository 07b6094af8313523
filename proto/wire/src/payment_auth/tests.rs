//! The worked example is that of SBproxy's 402 challenge contract.

use sha2::Digest;

use super::{Problem::*, *};

const KEY: &[u8] = b"fixture-payment-binding-key";
const REALM: &str = "api.example.com";
const EXPIRES: i64 = 1_785_355_500;
const DIGEST: &str = "sha-256=:ikRyUhC53NT+/Z8Oyge3CuReaSdKMQX7JetCaiz4u/Q=:";
const REQUEST: &str = r#"{"amount":"1000","currency":"usd","externalId":"quote_01","methodDetails":{"metadata":{"quote_id":"quote_01"},"networkId":"profile_test_123","paymentMethodTypes":["card"]}}"#;

fn example() -> Challenge {
    let (request, opaque) = (
        charge_request(1000, "quote_01", "profile_test_123"),
        json!({"provider": "stripe", "intent_id": "stl_01"}),
    );
    Challenge::new(
        KEY,
        REALM,
        &request,
        EXPIRES,
        Some(digest(&Sha256::digest(r#"{"prompt":"hello"}"#))),
        Some(&opaque),
    )
}

fn token(edit: impl FnOnce(&mut Value)) -> String {
    let mut credential = json!({"challenge": example(), "payload": {"spt": "spt_test_123"}});
    edit(&mut credential);
    encode(&credential)
}

fn verdict(token: &str, now_secs: i64, digest: Option<&str>) -> Result<u64, Problem> {
    Ok(Credential::parse(token)?
        .verify(&[b"other".into(), KEY.into()], REALM, now_secs, digest)?
        .cents)
}

#[test]
fn the_worked_example_comes_out_byte_for_byte() {
    let field = format!(
        "Payment id=\"zALONMyg62ie-ZqvHAWSvZU82ywJfV8mXk-mB2H585E\", realm=\"api.example.com\", method=\"stripe\", intent=\"charge\", \
         request=\"{}\", expires=\"2026-07-29T20:05:00Z\", digest=\"{DIGEST}\", opaque=\"eyJpbnRlbnRfaWQiOiJzdGxfMDEiLCJwcm92aWRlciI6InN0cmlwZSJ9\"",
        URL_SAFE_NO_PAD.encode(REQUEST)
    );
    assert_eq!((example().render(), Challenge::parse(&field)), (Some(field), Some(example())));
    assert!(
        token(|_| {}).starts_with("eyJjaGFsbGVuZ2UiOnsiZGlnZXN0Ijoic2hhLTI1Nj06aWtSeVVoQzUzTlQr")
    );
    assert_eq!(verdict(&token(|_| {}), EXPIRES - 1, Some(DIGEST)), Ok(1000));
    assert_eq!(
        receipt("pi_test_123", EXPIRES - 300),
        "eyJtZXRob2QiOiJzdHJpcGUiLCJyZWZlcmVuY2UiOiJwaV90ZXN0XzEyMyIsInN0YXR1cyI6InN1Y2Nlc3MiLCJ0aW1lc3RhbXAiOiIyMDI2LTA3LTI5VDIwOjAwOjAwWiJ9"
    );
    assert_eq!(
        VerificationFailed.document(402),
        r#"{"type":"https://paymentauth.org/problems/verification-failed","title":"Payment verification failed","status":402}"#
    );
}

#[test]
fn an_absent_parameter_is_left_out_and_binds_as_an_empty_slot() {
    let bare = Challenge::new(KEY, REALM, &json!({}), EXPIRES, None, None);
    assert!(
        bare.render().unwrap().ends_with("20:05:00Z\"") && bare.slots().ends_with("20:05:00Z||")
    );
    assert_eq!(
        Challenge::new(KEY, REALM, &json!({"a": "a".repeat(8192)}), EXPIRES, None, None).render(),
        None
    );
}

#[test]
fn a_received_challenge_may_have_unknown_parameters_and_no_unsound_one() {
    let with = |more: &str| Challenge::parse(&(example().render().unwrap() + more));
    assert_eq!(with(", new=\"a, b\""), Some(example()));
    for bad in [", realm=\"again\"", ", new=bare", ", new=\"\"", ", new=\"a\\b\"", " new=\"a\""] {
        assert_eq!(with(bad), None, "{bad}");
    }
}

#[test]
fn a_credential_past_any_limit_is_malformed() {
    let deep = (0..16).fold(json!(1), |inner, _| json!([inner]));
    let repeated = format!(
        r#"{{"challenge":{},"payload":{{"spt":"spt_a","spt":"spt_a"}}}}"#,
        json!(example())
    );
    for bad in [
        token(|credential| credential["more"] = "a".repeat(16 * 1024).into()),
        token(|credential| credential["more"] = deep),
        token(|credential| credential["payload"]["more"] = 1.into()),
        token(|credential| credential["payload"] = json!(["spt_a"])),
        token(|credential| credential["payload"]["spt"] = "tok_a".into()),
        token(|credential| {
            credential["payload"]["spt"] = format!("spt_{}", "a".repeat(4093)).into()
        }),
        token(|credential| credential["payload"]["externalId"] = "".into()),
        token(|credential| credential["payload"]["externalId"] = "a".repeat(256).into()),
        token(|credential| credential["challenge"]["digest"] = "".into()),
        token(|_| {}) + "=",
        token(|credential| credential["more"] = "??????".into()).replace('_', "/"),
        URL_SAFE_NO_PAD.encode(repeated),
        URL_SAFE_NO_PAD.encode(b"{\"a\":\"\xff\"}"),
        URL_SAFE_NO_PAD.encode("{"),
    ] {
        assert_eq!(verdict(&bad, 0, Some(DIGEST)), Err(MalformedCredential), "{bad}");
    }
    assert_eq!(
        verdict(&token(|credential| credential["more"] = 1.into()), 0, Some(DIGEST)),
        Ok(1000)
    );
    assert_eq!(
        verdict(&token(|credential| credential["challenge"]["method"] = "tempo".into()), 0, None),
        Err(MethodUnsupported)
    );
    assert_eq!((token_in("payment  a"), token_in("Bearer a")), (Some("a"), None));
}

#[test]
fn the_binding_is_checked_first_then_the_expiry_then_the_digest() {
    for slot in ["id", "realm", "request", "expires", "digest", "opaque"] {
        assert_eq!(
            verdict(
                &token(|credential| credential["challenge"][slot] = "AAAA".into()),
                EXPIRES,
                None
            ),
            Err(InvalidChallenge),
            "{slot}"
        );
    }
    assert_eq!(verdict(&token(|_| {}), EXPIRES, None), Err(PaymentExpired));
    for digest in [None, Some("sha-256=:other:")] {
        assert_eq!(verdict(&token(|_| {}), 0, digest), Err(VerificationFailed));
    }
    let bodiless = Challenge::new(KEY, REALM, &charge_request(50, "q", "n"), EXPIRES, None, None);
    let bodiless = token(|credential| credential["challenge"] = json!(bodiless));
    assert_eq!(
        (verdict(&bodiless, 0, None), verdict(&bodiless, 0, Some(DIGEST))),
        (Ok(50), Err(VerificationFailed))
    );
}
