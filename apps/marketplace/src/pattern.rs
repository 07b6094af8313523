//! A path pattern, in the spellings that web frameworks use for their routes.

/// Stands for a parameter in a [`Pattern`]'s text. No typed line has a control character.
const PARAMETER: char = '\u{1}';
/// How frameworks open and close a parameter's name.
const BRACKETS: [(&str, &str); 4] = [("{{", "}}"), ("{", "}"), ("<", ">"), ("[", "]")];
/// How they write a last segment that stands for the rest of the path, around its name.
#[rustfmt::skip]
const REST: [(&str, &str); 13] = [
    ("**", ""), ("*", ""), (":", "*"), (":", "+"), ("{*", "}"), ("{**", "}"), ("{", ":path}"),
    ("{", "...}"), ("{", "+}"), ("<path:", ">"), ("[...", "]"), ("[[...", "]]"), ("{", "=**}"),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The path, with [`PARAMETER`] for each parameter.
    pub text: String,
    /// It matches whatever follows, too.
    pub is_prefix: bool,
}

fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}

impl Pattern {
    /// None if it has syntax that we cannot match as its author meant, such as a parameter's type.
    pub fn read(typed: &str) -> Option<Self> {
        let (parents, last) = typed.rsplit_once('/').filter(|_| typed.starts_with('/'))?;
        let is_rest = |(open, close): &(&str, &str)| {
            last.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)).is_some_and(is_name)
        };
        let (last, is_prefix) = match last.strip_suffix('*') {
            _ if REST.iter().any(is_rest) => ("", true),
            Some(start) => (start, true),
            None => (last, false),
        };
        let parents = parents.split('/').map(|typed| match typed {
            "*" => Some(PARAMETER.into()),
            _ => segment(typed),
        });
        let segments: Option<Vec<_>> = parents.chain([segment(last)]).collect();
        Some(Self { text: segments?.join("/"), is_prefix })
    }

    /// A stored pattern. One that would now be refused keeps the meaning of its bare letters.
    pub fn stored(typed: &str) -> Self {
        let literal = typed.strip_suffix('*');
        let plain = || Self { text: literal.unwrap_or(typed).into(), is_prefix: literal.is_some() };
        Self::read(typed).unwrap_or_else(plain)
    }

    /// It as an OpenAPI path, with the names that it was `typed` with, and a path that it matches.
    pub fn template(&self, typed: &str) -> (String, String) {
        let (mut names, mut segments) = (Vec::<String>::new(), Vec::new());
        let text =
            if self.is_prefix { format!("{}{PARAMETER}", self.text) } else { self.text.clone() };
        for (segment, typed) in text.split('/').zip(typed.split('/')) {
            let mut segment = segment.to_owned();
            while segment.contains(PARAMETER) {
                let own = typed.trim_matches(|c: char| !c.is_alphanumeric());
                let is_usable = segment.len() == 1
                    && !own.is_empty()
                    && is_name(own)
                    && !names.iter().any(|it| it == own);
                let name = if is_usable { own.into() } else { format!("part{}", names.len() + 1) };
                segment = segment.replacen(PARAMETER, &format!("{{{name}}}"), 1);
                names.push(name);
            }
            segments.push(segment);
        }
        (segments.join("/"), text.replace(PARAMETER, "0"))
    }

    /// Of two patterns that match a path, the one with the higher rank wins.
    pub fn rank(&self) -> (usize, bool) {
        (self.text.len() - self.text.matches(PARAMETER).count(), !self.is_prefix)
    }
}

fn segment(typed: &str) -> Option<String> {
    let (mut text, mut rest) = (String::new(), typed);
    while let Some(next) = rest.chars().next() {
        // Elsewhere a colon is itself, as in `/v1/things:search`.
        if next == ':' && (text.is_empty() || text.ends_with(['.', '-'])) {
            let after = rest[1..].trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            // `:user-id` is one name to some frameworks, and a name and a suffix to others.
            let is_unclear = after.starts_with('-') && !after.starts_with("-:");
            if after.len() + 1 == rest.len() || is_unclear || after.starts_with(['(', '+']) {
                return None;
            }
            (text, rest) = (text + &PARAMETER.to_string(), after);
        } else if let Some((open, close)) = BRACKETS.iter().find(|(open, _)| rest.starts_with(open))
        {
            let (_, after) =
                rest[open.len()..].split_once(close).filter(|(name, _)| is_name(name))?;
            if text.ends_with('$') {
                return None;
            }
            (text, rest) = (text + &PARAMETER.to_string(), after);
        } else if "*?#{}<>[]\\^|".contains(next) {
            return None;
        } else {
            text.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    Some(text)
}

/// Whether a segment of a path fits one of a pattern. A parameter takes at least `least` bytes.
/// If the pattern `is_open`, anything may follow it.
pub fn fits(pattern: &str, segment: &str, least: usize, is_open: bool) -> bool {
    let mut pieces = pattern.split(PARAMETER).peekable();
    let Some(mut rest) = pieces.next().and_then(|first| segment.strip_prefix(first)) else {
        return false;
    };
    while let Some(piece) = pieces.next() {
        let Some(value) =
            rest.get(rest.ceil_char_boundary(least)..).filter(|_| rest.len() >= least)
        else {
            return false;
        };
        if pieces.peek().is_none() && !is_open {
            return value.ends_with(piece);
        }
        let Some((_, after)) = value.split_once(piece) else { return false };
        rest = after;
    }
    is_open || rest.is_empty()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    fn shown(typed: &str) -> Option<String> {
        let pattern = Pattern::read(typed)?;
        Some(pattern.text.replace(PARAMETER, "_") + if pattern.is_prefix { "…" } else { "" })
    }

    #[test]
    fn every_common_spelling_is_read_as_meant_or_refused() {
        for name in [":id", "{id}", "{user-id}", "{{id}}", "<id>", "[id]", "*", "{}"] {
            assert_eq!(shown(&format!("/users/{name}/export")).unwrap(), "/users/_/export");
        }
        for rest in [
            "*",
            "**",
            "*path",
            ":path*",
            "{*path}",
            "{path:path}",
            "<path:p>",
            "[...all]",
            "{p...}",
        ] {
            assert_eq!(shown(&format!("/files/{rest}")).unwrap(), "/files/…", "{rest}");
        }
        for (typed, meant) in [
            ("/flights/:from-:to", "/flights/_-_"),
            ("/files/{name}.{ext}", "/files/_._"),
            ("/users/:id.json", "/users/_.json"),
            ("/v1/models/{model}:predict", "/v1/models/_:predict"),
            ("/v1/things:search", "/v1/things:search"),
            ("/v{major}/doc*", "/v_/doc…"),
        ] {
            assert_eq!(shown(typed).unwrap(), meant);
        }
        for unclear in [
            "users",
            "/{id:int}",
            "/<int:id>",
            "/:id(\\d+)",
            "/:id?",
            "/{id?}",
            "/:user-id",
            "/${id}",
            "/**/x",
            "/*.pdf",
            "/{id",
            "/a?b=1",
            "/:",
            "/{p:path}/x",
            "/\\d+",
            "/(a|b)",
        ] {
            assert_eq!(shown(unclear), None, "{unclear}");
        }
    }

    /// Tries every length for each parameter.
    fn fits_slowly(pattern: &str, segment: &str, is_open: bool) -> bool {
        let mut rest = pattern.chars();
        match rest.next() {
            None => is_open || segment.is_empty(),
            Some(PARAMETER) => (1..=segment.len()).any(|at| {
                segment.get(at..).is_some_and(|after| fits_slowly(rest.as_str(), after, is_open))
            }),
            Some(next) => segment
                .strip_prefix(next)
                .is_some_and(|after| fits_slowly(rest.as_str(), after, is_open)),
        }
    }

    #[test]
    fn a_segment_fits_if_any_choice_of_parameters_does() {
        let mut rng = StdRng::seed_from_u64(9);
        for _ in 0..20_000 {
            let mut text = |letters: &[char]| -> String {
                (0..rng.random_range(0..6)).map(|_| letters.choose(&mut rng).unwrap()).collect()
            };
            let (pattern, segment) = (text(&['a', 'é', PARAMETER]), text(&['a', 'é']));
            for is_open in [false, true] {
                let expected = fits_slowly(&pattern, &segment, is_open);
                assert_eq!(
                    fits(&pattern, &segment, 1, is_open),
                    expected,
                    "{pattern:?} {segment:?}"
                );
            }
        }
    }
}
