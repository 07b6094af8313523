//! What a schema's regular expression will cost, found from its syntax without compiling it.
//!
//! A compiled expression holds a copy of each class for every time that it may repeat, so
//! `\p{L}{1,20}` takes a megabyte.

use fancy_regex::{Assertion, Expr, LookAround};

/// For each engine that is built, with the cache that it grows while matching.
const ENGINE_BYTES: usize = 32 * 1024;
/// A class such as `\p{L}`, which has hundreds of ranges.
const UNICODE_CLASS_BYTES: usize = 56 * 1024;
/// A class that takes any UTF-8 sequence, such as `.` or `[^a]`.
const WIDE_CLASS_BYTES: usize = 1024;
const STATE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The memory, once it is compiled.
    pub bytes: usize,
    /// The most work for one byte of the text that it is held against.
    steps: usize,
    /// It can read to the end of the text again from each position.
    is_quadratic: bool,
    /// What has been walked so far can end at many positions.
    floats: bool,
}

/// One that cannot be parsed costs nothing, since it is never compiled.
pub fn cost(pattern: &str) -> Cost {
    let translated = jsonschema_regex::to_rust_regex(pattern).ok();
    let Some(tree) = translated.and_then(|text| Expr::parse_tree(&text).ok()) else {
        return Cost::default();
    };
    let first = if let Expr::Concat(parts) = &tree.expr { parts.first() } else { None };
    let floats = !matches!(first, Some(Expr::Assertion(Assertion::StartText)));
    let mut cost = Cost { bytes: ENGINE_BYTES, floats, ..Cost::default() };
    cost.add(&tree.expr, 1);
    cost
}

impl Cost {
    /// The most work that it can take to match a text.
    pub fn steps_for(&self, text: &str) -> usize {
        let passes = if self.is_quadratic { text.len() } else { 1 };
        self.steps.saturating_mul(text.len()).saturating_mul(passes)
    }

    fn add(&mut self, expr: &Expr, copies: usize) {
        let (each_copy, once) = match expr {
            Expr::Repeat { child, lo, hi, .. } => {
                let times = if *hi == usize::MAX { lo.saturating_add(1) } else { *hi };
                self.floats |= lo != hi;
                return self.add(child, copies.saturating_mul(times.max(1)));
            }
            // Folding the case of a class is slow, however small the result.
            Expr::Delegate { inner, casei } => {
                (class_bytes(inner), usize::from(*casei) * UNICODE_CLASS_BYTES)
            }
            Expr::Any { .. } | Expr::GeneralNewline { .. } => (WIDE_CLASS_BYTES, 0),
            Expr::Literal { val, .. } => (val.len() * STATE_BYTES, 0),
            Expr::Empty | Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) => (STATE_BYTES, 0),
            Expr::Assertion(_) => (STATE_BYTES, ENGINE_BYTES / 8),
            Expr::LookAround(inside, way) => {
                let is_ahead = matches!(way, LookAround::LookAhead | LookAround::LookAheadNeg);
                let floats = std::mem::replace(&mut self.floats, false);
                self.add(inside, copies);
                self.is_quadratic |= floats && is_ahead && self.floats;
                (self.floats, self.bytes) = (floats, self.bytes.saturating_add(ENGINE_BYTES));
                return;
            }
            Expr::Backref { .. } | Expr::AtomicGroup(_) => {
                self.is_quadratic |= self.floats;
                (0, ENGINE_BYTES)
            }
            Expr::Conditional { .. } | Expr::BackrefExistsCondition { .. } => (0, ENGINE_BYTES),
            // The rest is not part of JSON Schema's expressions, and can expand without bound.
            _ => (0, usize::MAX),
        };
        self.bytes =
            self.bytes.saturating_add(each_copy.saturating_mul(copies)).saturating_add(once);
        self.steps = self.steps.saturating_add(copies);
        expr.children_iter().for_each(|child| self.add(child, copies));
    }
}

fn class_bytes(class: &str) -> usize {
    if [r"\p", r"\P", r"\w", r"\W", r"\d", r"\D"].iter().any(|name| class.contains(name)) {
        return UNICODE_CLASS_BYTES;
    }
    let is_wide =
        !class.is_ascii() || ["^", r"\s", r"\S", r"\x", r"\u"].iter().any(|it| class.contains(it));
    if is_wide { WIDE_CLASS_BYTES + class.len() * STATE_BYTES / 2 } else { STATE_BYTES * 2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_enough_to_compile_with_and_everyday_patterns_are_cheap() {
        let everyday = [
            r"^[\w.+-]{1,64}@[\w.-]{1,255}$",
            r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}(:\d{2}(\.\d+)?)?Z$",
            r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
            r"^[^\s]{1,100}$",
            r"^(a)\1$",
            r"^(?<q>['x]).*\k<q>$",
        ];
        let costly = [r"^[\p{L} ]{1,20}$", r"(?:.{1,40}){1,40}", r"(?=\p{Lu}{9})\p{N}{30}"];
        for pattern in everyday.into_iter().chain(costly) {
            let bytes = cost(pattern).bytes;
            assert_eq!(bytes < 512 * 1024, everyday.contains(&pattern), "{pattern}: {bytes}");
            let limit = jsonschema::PatternOptions::fancy_regex().size_limit(bytes);
            let options = jsonschema::options().with_pattern_options(limit);
            assert!(options.build(&serde_json::json!({"pattern": pattern})).is_ok(), "{pattern}");
        }
    }

    #[test]
    fn only_a_look_ahead_that_can_start_anywhere_reads_the_text_many_times() {
        for pattern in [r"(?=.*x)y", r"^.*(?=.*x)y", r"^(?:(?!.*x).)*$"] {
            assert!(cost(pattern).is_quadratic, "{pattern}");
        }
        for pattern in [r"^(?=.*x)(?!.*y).+$", r"^\S.*(?<!\s)$", r"(?!x)y", r".*x.*y"] {
            assert!(!cost(pattern).is_quadratic, "{pattern}");
        }
    }
}
