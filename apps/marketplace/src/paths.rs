//! Prices by path. A pattern is a path, or a prefix that ends in `*`, and the longest match wins.

use std::collections::BTreeMap;

use farebox_kit::{ApiError, text};
use farebox_wire::Usd;
use percent_encoding::percent_decode_str;

/// A crawler can always read a site's rules without paying to learn them.
pub const ALWAYS_FREE: [&str; 5] =
    ["/robots.txt", "/sitemap.xml", "/security.txt", "/.well-known/security.txt", "/crawlers.json"];
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 256;
const MAX_ENCODINGS: usize = 4;

pub fn pattern(field: &str, typed: &str) -> Result<String, ApiError> {
    let pattern = text::line(field, typed, MAX_PATTERN_BYTES)?;
    let literal = pattern.strip_suffix('*').unwrap_or(&pattern);
    if !literal.starts_with('/') || literal.contains(['*', '?', '#']) || plainest(literal).is_none()
    {
        return Err(ApiError::invalid(format!(
            "{field}: {pattern:?} must be a path that starts with /, and may end in *"
        )));
    }
    Ok(pattern)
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

/// A path as the most lenient server reads it, or none if it climbs or servers would split it
/// differently.
fn plainest(path: &str) -> Option<String> {
    if path
        .split('/')
        .filter_map(|segment| segment.split_once(';'))
        .any(|(_, parameter)| parameter.contains(['%', '\\']))
    {
        return None;
    }
    let decoded = (0..MAX_ENCODINGS).fold(path.to_owned(), |path, _| {
        percent_decode_str(&path).decode_utf8_lossy().into_owned()
    });
    let decoded = decoded.to_lowercase();
    let names = decoded
        .split(['?', '#', '\0'])
        .next()?
        .split(['/', '\\'])
        .filter_map(|segment| Some(segment.split(';').next()?.trim()));
    let names: Vec<_> = names.filter(|name| !["", "."].contains(name)).collect();
    (!names.contains(&"..")).then(|| names.iter().map(|name| format!("/{name}")).collect())
}

/// The price of a request. Servers differ in what they take a path to mean, so it costs the dearer
/// of its exact and its most lenient reading. One that cannot be read costs the most that any does.
pub fn price(
    prices: &BTreeMap<String, Usd>,
    free: &[String],
    otherwise: Usd,
    path: Option<&str>,
) -> Usd {
    let rules = || {
        prices
            .iter()
            .map(|(pattern, price)| (pattern, *price))
            .chain(free.iter().map(|pattern| (pattern, Usd::ZERO)))
    };
    let Some((path, plain)) =
        path.and_then(|path| Some((if path.is_empty() { "/" } else { path }, plainest(path)?)))
    else {
        return rules().map(|(_, price)| price).fold(otherwise, Usd::max);
    };
    let exactly = |pattern: &str| {
        pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
    };
    let leniently = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => plainest(prefix).is_some_and(|start| {
            (plain.clone() + "/")
                .starts_with(&(start + if prefix.ends_with('/') { "/" } else { "" }))
        }),
        None => plainest(pattern).as_ref() == Some(&plain),
    };
    let by = |matches: &dyn Fn(&str) -> bool| {
        let best =
            rules().filter(|(pattern, _)| matches(pattern)).max_by_key(|(pattern, price)| {
                (pattern.trim_end_matches('*').len(), !pattern.ends_with('*'), *price)
            });
        best.map_or(otherwise, |(_, price)| price)
    };
    by(&exactly).max(by(&leniently))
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
                    price(&prices, &free, Usd::from_micros(5), Some(path)).micros(),
                    micros,
                    "{path}"
                );
            }
        }
        assert_eq!(price(&prices, &free, Usd::ZERO, None).micros(), 9);
    }
}
