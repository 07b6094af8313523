//! Finds the network address that a caller's use of a limit is counted against.

use std::net::{IpAddr, Ipv6Addr};

use axum::http::HeaderMap;

/// The nearest hop that is not one of our proxies. A proxy vouches for the hop before it, and for no
/// earlier one, since a buyer can send any `X-Forwarded-For`.
pub fn client_address(
    peer: IpAddr,
    headers: &HeaderMap,
    is_proxy: &dyn Fn(IpAddr) -> bool,
) -> String {
    let lines = headers.get_all("x-forwarded-for").into_iter().rev();
    let earlier = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(','));
    let earlier = earlier.map_while(|hop| hop.trim().parse().ok());
    let mut hops = [peer].into_iter().chain(earlier).map(|hop| hop.to_canonical());
    hops.find(|hop| !is_proxy(*hop)).map_or(peer.to_canonical(), subscriber).to_string()
}

/// The address that stands for all of one subscriber's. On IPv6 each has a whole /64.
pub fn subscriber(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// `client`, unless it is unknown or is a proxy that named nobody, and so stands for everyone.
pub fn one_caller<'a>(client: &'a str, is_proxy: &dyn Fn(IpAddr) -> bool) -> Option<&'a str> {
    Some(client).filter(|client| !client.is_empty() && !client.parse().is_ok_and(is_proxy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_proxies_can_name_the_buyer() {
        for (peer, forwarded, client) in [
            ("203.0.113.7", "198.51.100.1", "203.0.113.7"),
            ("::ffff:203.0.113.7", "", "203.0.113.7"),
            ("127.0.0.1", "198.51.100.1, 203.0.113.7 , 127.0.0.2", "203.0.113.7"),
            ("127.0.0.1", "203.0.113.7, unknown", "127.0.0.1"),
            ("127.0.0.1", "2001:db8:1:2:3:4:5:6", "2001:db8:1:2::"),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-forwarded-for", forwarded.parse().unwrap());
            let found = client_address(peer.parse().unwrap(), &headers, &|hop| hop.is_loopback());
            assert_eq!(found, client, "{peer} for {forwarded}");
        }
    }
}
