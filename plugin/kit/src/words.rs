//! What a search compares: text with no capitals and no accents.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// What people type around a word, and do not mean as part of it.
const PUNCTUATION: &str = ".,;:!?¿¡()[]{}<>\"'‘’“”«»、。";

pub fn fold(text: &str) -> String {
    let plain: String = text.nfkd().filter(|c| !is_combining_mark(*c)).collect();
    plain.to_lowercase()
}

/// The word to look for. One that is all punctuation is taken as it is.
pub fn wanted(typed: &str) -> String {
    let folded = fold(typed);
    match folded.trim_matches(|c| PUNCTUATION.contains(c)) {
        "" => folded,
        word => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_however_it_is_typed() {
        let text = fold("Météo: TIDES, C++ and node.js in İzmir");
        for typed in [
            "meteo",
            "MÉTÉO",
            "me\u{301}te\u{301}o",
            "tides,",
            "“tides”",
            "c++",
            "node.js?",
            "izmir",
            "ｔｉｄｅｓ",
        ] {
            assert!(text.contains(&wanted(typed)), "{typed}");
        }
        assert!(!text.contains(&wanted("c#")) && !text.contains(&wanted("?")));
    }
}
