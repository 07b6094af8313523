//! Below `/r`, every publisher shares an origin with the others and with the console. This keeps
//! what an answer does in a browser within its own listing.

use axum::http::{HeaderMap, HeaderValue, Uri, header};
use farebox_kit::identity;

use crate::{Route, target};

/// It gives a page an origin of its own, so that its scripts cannot act for whoever is signed in.
const SANDBOX: &str = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads";
/// A browser applies these to the whole origin.
const ORIGIN_WIDE: [&str; 5] =
    ["clear-site-data", "service-worker-allowed", "alt-svc", "nel", "set-cookie2"];

pub fn confine(headers: &mut HeaderMap, route: &Route) {
    if !route.on_site {
        headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX));
        identity::remove_headers(headers, |name| ORIGIN_WIDE.contains(&name));
    }
    let cookies = headers.get_all(header::SET_COOKIE).iter();
    let cookies: Vec<_> = cookies.filter_map(|cookie| scoped(cookie.as_bytes(), route)).collect();
    headers.remove(header::SET_COOKIE);
    headers.extend(cookies.into_iter().map(|cookie| (header::SET_COOKIE, cookie)));
}

/// The cookie with no `Domain`, and a `Path` within the listing. None for the console's own.
fn scoped(cookie: &[u8], route: &Route) -> Option<HeaderValue> {
    if String::from_utf8_lossy(cookie).contains(identity::SESSION_COOKIE) {
        return None;
    }
    let mut parts = cookie.split(|byte| *byte == b';');
    let (mut kept, mut path) = (vec![parts.next()?], "");
    for attribute in parts {
        let text = str::from_utf8(attribute).unwrap_or_default();
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        match name.trim().to_ascii_lowercase().as_str() {
            "path" => path = value.trim(),
            "domain" | "" => {}
            _ => kept.push(attribute),
        }
    }
    let [public, upstream] = [&route.url, &route.upstream.url].map(|url| url.parse::<Uri>().ok());
    // A browser ignores a longer path, and would use one of its own choice.
    let rest = target::below(upstream?.path(), path).filter(|rest| rest.len() < 512);
    let path = [public?.path(), rest.unwrap_or("")].map(|part| part.trim_end_matches('/')).concat();
    let path = format!(" Path={}", if path.is_empty() { "/" } else { &path });
    kept.push(path.as_bytes());
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_keeps_its_attributes_and_reaches_no_further_than_its_listing() {
        let listing = Route::between("https://pay.example/r/id", "http://app/v1");
        let site = Route::between("https://blog.example", "http://app/v1");
        for (route, cookie, expected) in [
            (&listing, "sid=1; Path=/; HttpOnly", "sid=1; HttpOnly; Path=/r/id"),
            (&listing, "sid=1", "sid=1; Path=/r/id"),
            (&listing, "sid=1;PATH = /v1/cart/ ;DOMAIN=.example", "sid=1; Path=/r/id/cart"),
            (&listing, "path=/; path=/v1/a; Path=/r", "path=/; Path=/r/id"),
            (&site, "sid=1; Domain=example; Secure; Path=/", "sid=1; Secure; Path=/"),
            (&site, "sid=1; Path=/v1/cart", "sid=1; Path=/cart"),
        ] {
            assert_eq!(scoped(cookie.as_bytes(), route).unwrap(), expected);
        }
    }
}
