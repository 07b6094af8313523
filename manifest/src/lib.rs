//! The one table of apps. The host mounts, orders and starts them from it alone.

use farebox_kit::{App, Config};

/// How far along an app is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Stable,
    /// Off unless `beta` in the config names it.
    Beta,
}

/// What an app's routes cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Price {
    Free,
    /// What the marketplace lists.
    Listed,
}

/// One app.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Row {
    pub name: &'static str,
    /// The paths that it owns, each with all that is below it.
    pub prefixes: &'static [&'static str],
    pub stage: Stage,
    pub price: Price,
    /// The apps that it calls. They start before it, and it can reach no others.
    pub peers: &'static [&'static str],
    pub app: &'static dyn App,
}

/// Every app.
pub const APPS: &[Row] = &[
    Row {
        name: "console",
        prefixes: &["/console"],
        stage: Stage::Stable,
        price: Price::Free,
        peers: &["iam", "ledger", "marketplace", "metering", "wallets", "x402"],
        app: &farebox_console::ConsoleApp,
    },
    Row {
        name: "facilitator",
        prefixes: &["/facilitator"],
        stage: Stage::Stable,
        price: Price::Free,
        peers: &["wallets"],
        app: &farebox_facilitator::FacilitatorApp,
    },
    Row {
        name: "gateway",
        prefixes: &["/r"],
        stage: Stage::Stable,
        price: Price::Listed,
        peers: &["marketplace", "x402"],
        app: &farebox_gateway::GatewayApp,
    },
    Row {
        name: "iam",
        prefixes: &["/v1/iam"],
        stage: Stage::Stable,
        price: Price::Free,
        peers: &[],
        app: &farebox_iam::IamApp,
    },
    Row {
        name: "ledger",
        prefixes: &["/v1/ledger"],
        stage: Stage::Stable,
        price: Price::Free,
        peers: &["iam"],
        app: &farebox_ledger::LedgerApp,
    },
    Row {
        name: "marketplace",
        prefixes: &["/v1/marketplace"],
        stage: Stage::Stable,
        price: Price::Free,
        peers: &["iam", "ledger", "wallets"],
        app: &farebox_marketplace::MarketplaceApp,
    },
    Row {
        name: "metering",
        prefixes: &["/v1/metering", "/credits", "/rpc", "/ai", "/top-up"],
        stage: Stage::Stable,
        price: Price::Listed,
        peers: &["iam", "ledger", "marketplace", "x402"],
        app: &farebox_metering::MeteringApp,
    },
    Row {
        name: "tools",
        prefixes: &["/v1/mcp"],
        stage: Stage::Stable,
        price: Price::Listed,
        peers: &["ledger", "marketplace", "x402"],
        app: &farebox_tools::ToolsApp,
    },
    Row {
        name: "wallets",
        prefixes: &["/v1/wallets"],
        stage: Stage::Stable,
        price: Price::Free,
        peers: &["iam"],
        app: &farebox_wallets::WalletsApp,
    },
    Row {
        name: "x402",
        prefixes: &["/v1/x402", "/discovery", "/.well-known/sbproxy", "/.well-known/did.json"],
        stage: Stage::Beta,
        price: Price::Free,
        peers: &["facilitator", "iam", "ledger", "marketplace", "wallets"],
        app: &farebox_x402::X402App,
    },
];

/// The paths that the host answers itself.
pub const HOST_PREFIXES: &[&str] = &["/healthz", "/readyz", "/v1/apps", "/openapi.json", "/docs"];

/// A table that the host cannot run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error("the prefixes {0} and {1} overlap")]
    Overlap(&'static str, &'static str),
    #[error("{0} calls an app that is not in the manifest, or that calls it back")]
    Unstartable(&'static str),
}

impl Row {
    pub fn is_on(&self, config: &Config) -> bool {
        self.stage == Stage::Stable || config.beta.iter().any(|name| name == self.name)
    }

    /// The app whose child it runs in, with `--processes`. The rail shares the ledger's store.
    pub fn process(&self) -> &'static str {
        if self.name == "x402" { "ledger" } else { self.name }
    }

    /// Whether it stands in for publishers' servers, whose own logins, CORS and WebSockets pass through it.
    pub fn is_proxy(&self) -> bool {
        self.name == "gateway"
    }

    pub fn owns(&self, path: &str) -> bool {
        self.prefixes.iter().any(|prefix| covers(prefix, path))
    }
}

/// Whether `path` is `prefix` or lies below it.
pub fn covers(prefix: &str, path: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Checks the table, and orders it so that every app follows its peers.
pub fn start_order(apps: &[Row]) -> Result<Vec<Row>, ManifestError> {
    let prefixes: Vec<&str> =
        apps.iter().flat_map(|app| app.prefixes).chain(HOST_PREFIXES).copied().collect();
    for (index, one) in prefixes.iter().enumerate() {
        if let Some(other) =
            prefixes[..index].iter().find(|other| covers(one, other) || covers(other, one))
        {
            return Err(ManifestError::Overlap(other, one));
        }
    }
    let (mut waiting, mut order) = (apps.to_vec(), Vec::<Row>::new());
    while let Some(first) = waiting.first() {
        let started = |peer: &&str| order.iter().any(|app| app.name == *peer);
        let ready = waiting.iter().position(|app| app.peers.iter().all(started));
        order.push(waiting.remove(ready.ok_or(ManifestError::Unstartable(first.name))?));
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(row: Row) -> Result<Vec<Row>, ManifestError> {
        start_order(&[APPS, &[row]].concat())
    }

    const EXTRA: Row = Row { name: "extra", prefixes: &["/v1/ledgers"], ..APPS[1] };

    #[test]
    fn every_app_starts_after_its_peers() {
        let order = with(EXTRA).unwrap();
        assert_eq!(order.len(), APPS.len() + 1);
        for (index, app) in order.iter().enumerate() {
            assert!(
                app.peers
                    .iter()
                    .all(|peer| order[..index].iter().any(|before| before.name == *peer))
            );
        }
    }

    #[test]
    fn overlapping_prefixes_are_refused() {
        for prefixes in [&["/v1"], &["/v1/ledger"], &["/v1/ledger/more"], &["/readyz"]] {
            assert!(
                matches!(with(Row { prefixes, ..EXTRA }), Err(ManifestError::Overlap(..))),
                "{prefixes:?}"
            );
        }
    }

    #[test]
    fn an_unknown_peer_or_a_cycle_is_refused() {
        for peers in [&["nobody"], &["extra"]] {
            assert_eq!(
                with(Row { peers, ..EXTRA }).err(),
                Some(ManifestError::Unstartable("extra"))
            );
        }
    }

    #[test]
    fn every_operation_lies_below_its_apps_prefixes() {
        for row in APPS {
            assert!(
                row.app.operations().iter().all(|operation| row.owns(operation.path)),
                "{}",
                row.name
            );
        }
    }

    #[test]
    fn the_rail_is_beta_and_free() {
        let rail = APPS.iter().find(|app| app.name == "x402").unwrap();
        assert_eq!((rail.stage, rail.price), (Stage::Beta, Price::Free));
        assert!(!rail.is_on(&Config::default()));
    }
}
