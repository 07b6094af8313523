//! Keeps publishers away from private addresses.
//!
//! The guard is the connector's resolver, so the addresses that it checks are the ones dialled.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    vec,
};

use axum::{BoxError, http::StatusCode};
use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use ipnet::IpNet;

use crate::{ApiError, config::Network};

/// IANA's special-purpose ranges that are not globally reachable, multicast, the IPv6 ranges that
/// embed an IPv4 address, and all IPv6 outside 2000::/3.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
     224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .filter_map(|range| range.parse().ok())
        .collect()
});

/// The address is private, and `allow_upstreams` does not name it.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the upstream leads to a private address; the operator can allow it in gateway.allow_upstreams"
)]
pub struct Forbidden;

impl From<Forbidden> for ApiError {
    fn from(forbidden: Forbidden) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "upstream_not_allowed", forbidden.to_string())
    }
}

/// Allows public addresses, and the private ranges that it was given.
#[derive(Clone, Debug)]
pub struct Guard {
    allowed: Arc<[Network]>,
}

impl Guard {
    pub fn allowing(allowed: &[Network]) -> Self {
        Self { allowed: allowed.into() }
    }

    fn allows(&self, address: IpAddr) -> bool {
        !PRIVATE.iter().any(|range| range.contains(&address.to_canonical()))
            || self.allowed.iter().any(|range| range.contains(address))
    }

    /// Refuses a host that is a forbidden address. A name passes, until it is resolved.
    pub fn check_literal(&self, host: &str) -> Result<(), Forbidden> {
        match host.trim_matches(['[', ']']).parse() {
            Ok(address) if !self.allows(address) => Err(Forbidden),
            _ => Ok(()),
        }
    }

    /// The allowed addresses of `host`, or [`Forbidden`] if it has none.
    pub async fn resolve(&self, host: &str) -> Result<Vec<SocketAddr>, BoxError> {
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await?;
        let allowed: Vec<_> = found.filter(|address| self.allows(address.ip())).collect();
        if allowed.is_empty() { Err(Forbidden.into()) } else { Ok(allowed) }
    }
}

impl tower::Service<Name> for Guard {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let guard = self.clone();
        Box::pin(async move { Ok(guard.resolve(name.as_str()).await?.into_iter()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_and_named_addresses_are_allowed() {
        assert_eq!(PRIVATE.len(), 21);
        let guard = Guard::allowing(&[Network::try_from("10.1.0.0/16".to_owned()).unwrap()]);
        for host in ["8.8.8.8", "[2606:4700::1]", "10.1.2.3", "[::ffff:10.1.2.3]", "example.com"] {
            assert!(guard.check_literal(host).is_ok(), "{host}");
        }
        let private = "0.0.0.0 127.0.0.1 10.2.0.1 169.254.0.1 100.64.0.1 192.168.1.1 255.255.255.255 \
                       [::] [::1] [::ffff:127.0.0.1] [fd00::1] [fe80::1] [64:ff9b::a00:1] [2002:a00:1::]";
        for host in private.split(' ') {
            assert!(guard.check_literal(host).is_err(), "{host}");
        }
    }
}
