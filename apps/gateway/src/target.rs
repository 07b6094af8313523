//! Which listing a path names, and where on its upstream that leads.

use std::borrow::Cow;

use farebox_kit::ApiError;
use percent_encoding::percent_decode;

const PREFIX: &str = "/r/";
/// How many layers of percent-encoding are looked through. A path with more is refused.
const MAX_ENCODINGS: usize = 4;

/// Splits `/r/{listing}{rest}`.
///
/// `rest` is forwarded byte for byte, so one that any server might read as climbing out of the
/// listing's upstream, perhaps into a dearer one, is refused.
pub fn split(path: &str) -> Result<(&str, &str), ApiError> {
    let listing = listing(path).ok_or_else(|| ApiError::not_found("listing"))?;
    if may_climb(&path[PREFIX.len()..]) {
        return Err(ApiError::invalid("the path has a `..` segment"));
    }
    Ok((listing, &path[PREFIX.len() + listing.len()..]))
}

/// The listing that a path names. The price and the forwarding both follow from this one reading.
pub fn listing(path: &str) -> Option<&str> {
    path.strip_prefix(PREFIX)?.split('/').next()
}

fn may_climb(path: &str) -> bool {
    let mut path = Cow::Borrowed(path.as_bytes());
    for _ in 0..=MAX_ENCODINGS {
        if path.split(|byte| b"/\\".contains(byte)).any(is_parent) {
            return true;
        }
        match Cow::from(percent_decode(&path)) {
            Cow::Owned(decoded) => path = Cow::Owned(decoded),
            Cow::Borrowed(_) => return false,
        }
    }
    true
}

/// Servers variously cut a segment at `;`, `?`, `#` or NUL, and drop blanks from it.
fn is_parent(segment: &[u8]) -> bool {
    let name = segment.iter().take_while(|byte| !b";?#\0".contains(byte));
    name.filter(|byte| !byte.is_ascii_whitespace()).eq(b"..")
}

/// The upstream's URL for the path `rest` below a listing.
pub fn join(upstream: &str, rest: &str, query: Option<&str>) -> String {
    let base = if rest.is_empty() { upstream } else { upstream.trim_end_matches('/') };
    query.map_or_else(|| format!("{base}{rest}"), |query| format!("{base}{rest}?{query}"))
}

/// The reverse of [`join`]: what follows the upstream's own path in `path`, if it is below that.
pub fn below<'a>(upstream: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(upstream.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with(['/', '?', '#'])).then_some(rest)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn an_accepted_path_stays_below_its_upstream_however_it_is_decoded() {
        let pieces = [
            "/", "/", "\\", ".", "..", "%2e", "%2E", "%2f", "%5c", "%252e", "%25", "a", ";", "%09",
            "%3f",
        ];
        let mut rng = StdRng::seed_from_u64(5);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let tail: String =
                (0..rng.random_range(1..7)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let path = format!("/r/id/{tail}");
            let Ok((listing, rest)) = split(&path) else { continue };
            assert_eq!((listing, rest), ("id", &path[5..]));
            let mut url = join("http://upstream/free/", rest, None);
            for _ in 0..3 {
                let normalised = url::Url::parse(&url).unwrap();
                assert!(normalised.path().starts_with("/free/"), "{path} reaches {normalised}");
                url = percent_decode(url.as_bytes()).decode_utf8_lossy().into_owned();
            }
            accepted += 1;
        }
        assert!(accepted > 10_000, "{accepted}");
    }
}
