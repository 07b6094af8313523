//! Works out which request a client will make when it follows a redirect.

use axum::http::{HeaderMap, StatusCode, header};
use farebox_plane::rail::{Redirect, SettleRequest};
use sha2::{Digest, Sha256};
use url::Url;

/// The parts of a paid request that a redirect can carry on.
pub struct Origin {
    method: String,
    url: String,
    digest: Vec<u8>,
}

impl Origin {
    pub fn of(request: &SettleRequest) -> Self {
        let digest = request.content_digest.as_ref().unwrap_or(&request.body_digest).clone();
        Self { method: request.method.clone(), url: request.url.clone(), digest }
    }

    /// None unless the answer redirects to the same host. The Fetch standard decides the method.
    pub fn redirect(self, status: StatusCode, headers: &HeaderMap) -> Option<Redirect> {
        let becomes_get = match status.as_u16() {
            301 | 302 => self.method == "POST",
            303 => true,
            307 | 308 => false,
            _ => return None,
        };
        let from = Url::parse(&self.url).ok()?;
        let mut to =
            from.join(str::from_utf8(headers.get(header::LOCATION)?.as_bytes()).ok()?).ok()?;
        to.set_fragment(None);
        // Python's and Go's clients turn any method into GET.
        let or_get = status.as_u16() <= 302 && !becomes_get && self.method != "GET";
        // Only these two can follow work that is done. The others say that it is done elsewhere.
        let repeats = self.method == "GET" || !matches!(status.as_u16(), 302 | 303);
        let (method, digest) = match becomes_get {
            true => ("GET".into(), Sha256::digest([]).to_vec()),
            false => (self.method, self.digest),
        };
        let is_within = to.host() == from.host();
        is_within.then(|| Redirect { method, url: to.into(), digest, repeats, or_get })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(method: &str, status: u16, location: &str) -> Option<(String, String, bool)> {
        let url = "https://pay.example/r/x/items".into();
        let origin = Origin { method: method.into(), url, digest: vec![1] };
        let headers = HeaderMap::from_iter([(header::LOCATION, location.parse().unwrap())]);
        let next = origin.redirect(StatusCode::from_u16(status).unwrap(), &headers)?;
        assert_eq!(next.digest == [1], next.method == method && status != 303);
        assert_eq!(next.or_get, method == "PUT");
        Some((next.method, next.url, next.repeats))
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
        assert_eq!(follow("POST", 201, "items/1"), None);
    }
}
