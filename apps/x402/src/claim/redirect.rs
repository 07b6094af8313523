//! Works out which request a client will make when it follows a redirect.

use farebox_plane::rail::Redirect;
use url::Url;

use super::fingerprint::EMPTY_DIGEST;

/// The request that follows a redirect.
#[derive(Debug, PartialEq)]
pub struct NextRequest<'a> {
    pub method: &'a str,
    pub url: String,
    pub digest: &'a [u8],
    /// Some clients send a GET with no body in its place.
    pub or_get: bool,
}

/// None if it leads to another host. The Fetch standard decides the method.
pub fn next_request(redirect: &Redirect) -> Option<NextRequest<'_>> {
    let Redirect { method, url, digest, status, location } = redirect;
    let becomes_get = *status == 303 || *status <= 302 && method == "POST";
    let from = Url::parse(url).ok()?;
    let mut to = from.join(location).ok().filter(|to| to.host() == from.host())?;
    to.set_fragment(None);
    // Python's and Go's clients turn any method into GET.
    let or_get = *status <= 302 && !becomes_get && method != "GET";
    let (method, digest) =
        if becomes_get { ("GET", &EMPTY_DIGEST[..]) } else { (method.as_str(), &digest[..]) };
    Some(NextRequest { method, url: to.into(), digest, or_get })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(method: &str, status: u32, location: &str) -> Option<(String, String, bool)> {
        let (url, location) = ("https://pay.example/r/x/items".into(), location.into());
        let redirect = Redirect { method: method.into(), url, digest: vec![1], status, location };
        let next = next_request(&redirect)?;
        assert_eq!(next.digest == [1], next.method == method && status != 303);
        assert_eq!(next.or_get, method == "PUT");
        Some((next.method.into(), next.url, redirect.repeats()))
    }

    #[test]
    fn the_next_request_is_the_one_that_a_browser_would_make() {
        let next = |method: &str, repeats| {
            Some((method.into(), "https://pay.example/r/x/items/?a=1".into(), repeats))
        };
        for status in [307, 308] {
            assert_eq!(follow("POST", status, "items/?a=1#top"), next("POST", true));
        }
        for status in [301, 302, 303] {
            assert_eq!(follow("POST", status, "/r/x/items/?a=1"), next("GET", status == 301));
            assert_eq!(follow("GET", status, "items/?a=1"), next("GET", true));
        }
        assert_eq!(follow("PUT", 302, "items/?a=1"), next("PUT", false));
        assert_eq!(follow("GET", 302, "https://files.example/items"), None);
    }
}
