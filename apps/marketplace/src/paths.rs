//! Prices by path. Of the patterns that match, the one with the most fixed characters wins.

use std::collections::BTreeMap;

use farebox_kit::{ApiError, text};
use farebox_wire::Usd;
use percent_encoding::percent_decode_str;

use crate::pattern::{Pattern, fits};

/// A crawler can always read a site's rules without paying to learn them.
pub const ALWAYS_FREE: [&str; 5] =
    ["/robots.txt", "/sitemap.xml", "/security.txt", "/.well-known/security.txt", "/crawlers.json"];
/// The methods that can have a price. `HEAD` costs what `GET` does.
pub const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 256;
const MAX_ENCODINGS: usize = 4;

/// A pattern's method, if it has one, and its path.
pub fn split(pattern: &str) -> (Option<&str>, &str) {
    let named = pattern.split_once(char::is_whitespace).filter(|_| !pattern.starts_with('/'));
    named.map_or((None, pattern), |(method, path)| (Some(method), path.trim_start()))
}

pub fn pattern(field: &str, typed: &str) -> Result<String, ApiError> {
    let pattern = text::line(field, typed, MAX_PATTERN_BYTES)?;
    let (method, path) = split(&pattern);
    if Pattern::read(path).and_then(|read| Reading::Plainest.segments(&read.text)).is_none() {
        return Err(ApiError::invalid(format!(
            "{field}: {pattern:?} must be a path that starts with /, perhaps after a method. It may \
             have parameters like {{id}} or :id, with no type or option, and may end in *"
        )));
    }
    match method.map(str::to_ascii_uppercase) {
        None => Ok(pattern),
        Some(method) if METHODS.contains(&method.as_str()) => Ok(format!("{method} {path}")),
        Some(_) => Err(ApiError::invalid(format!(
            "{field}: {pattern:?} must name one of {}, or no method",
            METHODS.join(", ")
        ))),
    }
}

pub fn prices(typed: BTreeMap<String, Usd>) -> Result<BTreeMap<String, Usd>, ApiError> {
    let read = |(path, price): (String, Usd)| Ok((pattern("pathPrices", &path)?, price));
    let mut prices = BTreeMap::new();
    for (path, price) in patterns::<_, _, Vec<_>>("pathPrices", typed, read)? {
        if prices.insert(path.clone(), price).is_some_and(|other| other != price) {
            return Err(ApiError::invalid(format!("pathPrices: {path:?} has two prices")));
        }
    }
    Ok(prices)
}

pub fn patterns<T, U, C: FromIterator<U>>(
    field: &str,
    typed: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    check: impl Fn(T) -> Result<U, ApiError>,
) -> Result<C, ApiError> {
    let typed = typed.into_iter();
    if typed.len() > MAX_PATTERNS {
        return Err(ApiError::invalid(format!("{field}: the limit is {MAX_PATTERNS}")));
    }
    typed.map(check).collect()
}

/// Whether some server may take `path` to be below `prefix`.
pub fn may_be_below(path: &str, prefix: &str) -> bool {
    let [path, prefix] = [path, prefix].map(|it| Reading::Plainest.segments(it));
    path.zip(prefix).is_none_or(|(path, prefix)| path.starts_with(&prefix))
}

/// A way in which a server may read a path.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Exact,
    /// It splits the path, and then decodes each segment and ignores its case.
    BySegment,
    /// It decodes before it splits, and also takes `\` for `/`.
    Plainest,
}

impl Reading {
    /// None if the path climbs, or servers would split it in still other ways.
    fn segments(self, path: &str) -> Option<Vec<String>> {
        let decoded = |text: &str| {
            let decode =
                |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
            (0..MAX_ENCODINGS).fold(text.to_owned(), decode).to_lowercase()
        };
        let name = |segment: &str| segment.split(';').next().unwrap_or("").trim().to_owned();
        let segments = path.split('/');
        let names: Vec<_> = match self {
            Self::Exact => return Some(segments.map(Into::into).collect()),
            Self::BySegment => {
                segments.filter(|raw| !raw.is_empty()).map(|raw| decoded(&name(raw))).collect()
            }
            Self::Plainest => {
                let mut parameters = segments.filter_map(|segment| segment.split_once(';'));
                if parameters.any(|(_, parameter)| parameter.contains(['%', '\\'])) {
                    return None;
                }
                let names = decoded(path);
                let names = names.split(['?', '#', '\0']).next()?.split(['/', '\\']).map(name);
                names.filter(|name| !["", "."].contains(&name.as_str())).collect()
            }
        };
        names.iter().all(|name| name != "..").then_some(names)
    }

    fn matches(self, pattern: &Pattern, path: &[String]) -> bool {
        let Some(wanted) = self.segments(&pattern.text) else { return false };
        // Only the exact reading keeps the empty segment after a last slash.
        let ends_open = pattern.is_prefix && (self == Self::Exact || !pattern.text.ends_with('/'));
        let least = usize::from(self == Self::Exact);
        (wanted.len() == path.len() || pattern.is_prefix && wanted.len() < path.len())
            && wanted.iter().zip(path).enumerate().all(|(at, (want, segment))| {
                fits(want, segment, least, ends_open && at + 1 == wanted.len())
            })
    }
}

/// The price of a request, whose method is in upper case. Servers differ in what they take a path to mean, so it costs as much as
/// its dearest reading. One that cannot be read costs the most that any path does.
pub fn price(
    prices: &BTreeMap<String, Usd>,
    free: &[String],
    otherwise: Usd,
    (method, path): (&str, Option<&str>),
) -> Usd {
    let prices = prices.iter().map(|(pattern, price)| (pattern, *price));
    let rules = prices.chain(free.iter().map(|pattern| (pattern, Usd::ZERO)));
    let rules = rules.map(|(typed, price)| (split(typed), price));
    let rules = rules.filter(|((named, _), _)| named.is_none_or(|named| named == method));
    let rules: Vec<_> = rules
        .map(|((named, path), price)| (Pattern::stored(path), named.is_some(), price))
        .collect();
    let by = |reading: Reading| {
        let path = reading.segments(path.map(|path| if path.is_empty() { "/" } else { path })?)?;
        let matching = rules.iter().filter(|(pattern, ..)| reading.matches(pattern, &path));
        let best = matching
            .max_by_key(|(pattern, has_method, price)| (pattern.rank(), *has_method, *price));
        Some(best.map_or(otherwise, |(.., price)| *price))
    };
    let dearest = || rules.iter().map(|(.., price)| *price).fold(otherwise, Usd::max);
    [Reading::Exact, Reading::BySegment, Reading::Plainest]
        .into_iter()
        .map(|reading| by(reading).unwrap_or_else(dearest))
        .fold(Usd::ZERO, Usd::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_makes_it_cheaper() {
        let prices = [("/premium/*", 9), ("/premium/teaser", 2), ("/docs/secret", 7)]
            .map(|(path, micros)| (path.to_owned(), Usd::from_micros(micros)));
        let (prices, free) = (BTreeMap::from(prices), ["/docs/*".to_owned(), "/about".to_owned()]);
        for (micros, paths) in [
            (0, &["/docs/", "/docs/a%20b", "/about"][..]),
            (2, &["/premium/teaser"]),
            (5, &["", "/", "/premiums", "/about/", "/About", "/about;x", "/docsx"]),
            (
                7,
                &[
                    "/docs/secret",
                    "/docs/Secret/",
                    "/docs//secret",
                    "/docs/s%65cret",
                    "/docs/secret%3Fa",
                ],
            ),
            (
                9,
                &[
                    "/premium/a",
                    "/premium",
                    "//premium/a",
                    "/./PREMIUM/a",
                    "/%2570remium/a",
                    "/premium;v=1/a",
                    "/premium%5Ca",
                    "/docs/../a",
                    "/docs/;%3F/secret",
                    "/;%2Fx/premium/a",
                    "/premium/teaser/",
                ],
            ),
        ] {
            for path in paths {
                assert_eq!(
                    price(&prices, &free, Usd::from_micros(5), ("GET", Some(path))).micros(),
                    micros,
                    "{path}"
                );
            }
        }
        assert_eq!(price(&prices, &free, Usd::ZERO, ("GET", None)).micros(), 9);
    }

    #[test]
    fn a_parameter_takes_one_segment_however_that_is_spelled() {
        let prices = BTreeMap::from([("/users/:id/export".into(), Usd::from_micros(9))]);
        let cost = |path| {
            price(&prices, &["/users/me/export".into()], Usd::ZERO, ("GET", Some(path))).micros()
        };
        for path in
            ["/users/7/export", "/Users/a%2Fb/%65xport/", "/USERS/%20/export", "/users/7%2Fexport"]
        {
            assert_eq!(cost(path), 9, "{path}");
        }
        for path in ["/users/me/export", "/users/7", "/users/7/8/export", "/users/7/exports"] {
            assert_eq!(cost(path), 0, "{path}");
        }
    }

    #[test]
    fn the_longest_path_wins_and_then_the_pattern_that_names_the_method() {
        let typed = [
            ("post  /users/*", 4),
            ("/users/*", 6),
            ("/users/{id}/export", 9),
            ("DELETE /users/:id/export", 1),
        ];
        let prices =
            prices(typed.map(|(path, micros)| (path.into(), Usd::from_micros(micros))).into())
                .unwrap();
        let free = [pattern("freePaths", "Get /users/*").unwrap()];
        for (method, path, micros) in [
            ("GET", "/users/7", 0),
            ("POST", "/users/7", 4),
            ("PUT", "/users/7", 6),
            ("GET", "/users/7/export", 9),
            ("POST", "/users/7/export", 9),
            ("DELETE", "/users/7/export", 1),
            ("POST", "/other", 5),
        ] {
            let found = price(&prices, &free, Usd::from_micros(5), (method, Some(path)));
            assert_eq!(found.micros(), micros, "{method} {path}");
        }
        for unclear in ["HEAD /a", "GET,POST /a", "GET a", "GET POST /a", "* /a"] {
            assert!(pattern("pathPrices", unclear).is_err(), "{unclear}");
        }
    }
}
