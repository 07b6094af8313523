//! x402 version 1: terms in the body of a 402, and a payment in `X-PAYMENT`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Malformed, Reason, Requirements, Resource};
use crate::json;

/// The request header that carries a payment.
pub const X_PAYMENT: &str = "x-payment";
/// The response header that says how it settled.
pub const X_PAYMENT_RESPONSE: &str = "x-payment-response";
/// The value of `x402Version`.
pub const VERSION: u64 = 1;

/// Version 1 calls networks by name. Every stock client knows the first [`KNOWN_TO_ALL`], and only
/// the JavaScript ones know the rest.
const NETWORKS: [(&str, &str); 17] = [
    ("base", "eip155:8453"),
    ("base-sepolia", "eip155:84532"),
    ("avalanche", "eip155:43114"),
    ("avalanche-fuji", "eip155:43113"),
    ("abstract", "eip155:2741"),
    ("abstract-testnet", "eip155:11124"),
    ("educhain", "eip155:41923"),
    ("iotex", "eip155:4689"),
    ("peaq", "eip155:3338"),
    ("polygon", "eip155:137"),
    ("polygon-amoy", "eip155:80002"),
    ("sei", "eip155:1329"),
    ("sei-testnet", "eip155:1328"),
    ("skale-base-sepolia", "eip155:324705682"),
    ("solana", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp"),
    ("solana-devnet", "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1"),
    ("story", "eip155:1514"),
];
const KNOWN_TO_ALL: usize = 4;

/// The name of the network with this CAIP-2 id.
pub fn network_name(id: &str) -> Option<&'static str> {
    NETWORKS.iter().find(|(_, known)| *known == id).map(|(name, _)| *name)
}

/// The CAIP-2 id of the network with this name.
pub fn network_id(name: &str) -> Option<&'static str> {
    NETWORKS.iter().find(|(known, _)| *known == name).map(|(_, id)| *id)
}

/// An entry of `accepts`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    scheme: &'a str,
    network: &'a str,
    max_amount_required: &'a str,
    resource: &'a str,
    description: &'a str,
    mime_type: &'a str,
    pay_to: &'a str,
    max_timeout_seconds: u64,
    asset: &'a str,
    extra: &'a Map<String, Value>,
}

/// The entries for `terms`. A client rejects them all if it does not know one network, so the less
/// known networks are listed only when there is no other.
pub fn entries<'a>(terms: &'a [Requirements], resource: &'a Resource) -> Vec<Entry<'a>> {
    let on = |networks: &'static [(&str, &str)]| {
        let entry = |terms: &'a Requirements| {
            let (network, _) = networks.iter().find(|(_, id)| *id == terms.network)?;
            Some(Entry {
                scheme: &terms.scheme,
                network,
                max_amount_required: &terms.amount,
                resource: &resource.url,
                description: resource.description.as_deref().unwrap_or_default(),
                mime_type: "",
                pay_to: &terms.pay_to,
                max_timeout_seconds: terms.max_timeout_seconds,
                asset: &terms.asset,
                extra: &terms.extra,
            })
        };
        let exact = terms.iter().filter(|terms| terms.scheme == super::EXACT);
        exact.filter_map(entry).collect::<Vec<_>>()
    };
    let (known_to_all, others) = NETWORKS.split_at(KNOWN_TO_ALL);
    Some(on(known_to_all)).filter(|found| !found.is_empty()).unwrap_or_else(|| on(others))
}

/// Reads an entry of `accepts`, as a client does.
pub fn terms_of(entry: &Value) -> Option<Requirements> {
    let mut terms = entry.as_object()?.clone();
    terms.insert("network".into(), network_id(entry["network"].as_str()?)?.into());
    terms.insert("amount".into(), entry["maxAmountRequired"].clone());
    serde_json::from_value(terms.into()).ok()
}

/// A signed payment. It has no `Debug`, so that it cannot reach a log.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Payment {
    /// The version of x402.
    pub x402_version: u64,
    /// The scheme of the terms that the client chose.
    pub scheme: String,
    /// Their network, by its version 1 name.
    pub network: String,
    /// Some clients add it. The signature decides which asset is paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asset: Option<String>,
    /// The signed authorization.
    pub payload: Map<String, Value>,
}

impl Payment {
    /// Reads a payment strictly.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Malformed> {
        let payment = json::parse(bytes).ok().filter(Value::is_object).ok_or_else(|| {
            Malformed::payload("the payment must be a JSON object with no repeated key")
        })?;
        if payment["x402Version"] != VERSION {
            let detail = "X-PAYMENT takes x402Version 1; send version 2 in PAYMENT-SIGNATURE";
            return Err(Malformed { reason: Reason::InvalidVersion, detail: detail.into() });
        }
        serde_json::from_value(payment).map_err(|_| {
            Malformed::payload(
                "the payment must have `scheme`, `network` and `payload`, and no more",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;

    use super::*;

    fn terms(network: &str) -> Requirements {
        Requirements { scheme: "exact".into(), network: network.into(), ..Requirements::default() }
    }

    #[test]
    fn a_network_that_some_clients_reject_is_listed_only_alone() {
        let listed = |ids: &[&str]| {
            let (terms, resource) =
                (Vec::from_iter(ids.iter().map(|id| terms(id))), Resource::default());
            json!(entries(&terms, &resource).iter().map(|entry| entry.network).collect::<Vec<_>>())
        };
        assert_eq!(listed(&["eip155:137", "eip155:36963", "eip155:8453"]), json!(["base"]));
        assert_eq!(listed(&["eip155:137", "eip155:1"]), json!(["polygon"]));
        assert_eq!(listed(&["eip155:36963"]), json!([]));
    }

    #[test]
    fn an_entry_reads_back_as_its_terms() {
        for (_, id) in NETWORKS {
            let (terms, resource) = ([terms(id)], Resource::default());
            assert_eq!(terms_of(&json!(entries(&terms, &resource)[0])).as_ref(), terms.first());
        }
    }

    #[test]
    fn a_mutated_payment_is_refused_or_reads_back_the_same() {
        let whole = br#"{"x402Version":1,"scheme":"exact","network":"base","payload":{"signature":"0x00"}}"#;
        let (mut rng, mut accepted) = (StdRng::seed_from_u64(18), 0);
        for _ in 0..5_000 {
            let mut bytes = whole.to_vec();
            bytes[rng.random_range(0..whole.len())] = rng.random_range(0..128);
            if let Ok(payment) = Payment::from_json(&bytes) {
                assert_eq!(json!(payment), json::parse(&bytes).unwrap());
                assert_eq!(payment.x402_version, 1);
                accepted += 1;
            }
        }
        assert!((100..4_000).contains(&accepted), "{accepted}");
    }
}
