//! An operation's error, in the screen's own words.

use farebox_kit::ApiError;

use super::fields::{self, Field};

/// What the API says to programs, and what a person is told in its place.
const PHRASES: [(&str, &str); 3] = [
    (
        "must be the id of one of your own wallets, from POST /v1/wallets",
        "choose one of your wallets",
    ),
    ("the SuperAdmin", "the operator"),
    ("; send it again with the same ref, and it is made at most once", ""),
];

pub struct Problem {
    /// The fields that it is about, if it names any.
    pub fields: Vec<Field>,
    /// A sentence.
    pub text: String,
}

impl Problem {
    pub fn of(error: &ApiError) -> Self {
        let message = PHRASES
            .iter()
            .fold(error.body.message.clone(), |text, (api, ours)| text.replace(api, ours));
        // A path such as `pathPrices./a` is about its first part.
        let named = |path: &str| fields::find(path.trim().split(['.', '[']).next()?);
        let missing = message
            .strip_prefix("missing field `")
            .and_then(|name| named(name.trim_end_matches('`')));
        let prefixed = message.split_once(": ").and_then(|(names, rest)| {
            Some((names.split(',').map(named).collect::<Option<_>>()?, rest))
        });
        let (fields, text) = match (missing, prefixed) {
            (Some(field), _) => (vec![field], "fill this in"),
            (None, Some(prefixed)) => prefixed,
            _ if error.body.error == "insufficient_funds" => {
                (Vec::from_iter(named("amount")), &*message)
            }
            _ => (Vec::new(), &*message),
        };
        Self { fields, text: sentence(&relabel(text)) }
    }

    pub fn with_labels(&self) -> String {
        let labels: Vec<_> = self.fields.iter().map(Field::called).collect();
        if labels.is_empty() {
            self.text.clone()
        } else {
            format!("{}: {}", labels.join(", "), self.text)
        }
    }
}

/// A field is named by its label, where the API has its name in backticks or in camel case.
fn relabel(text: &str) -> String {
    let quoted =
        |name: &str| format!("“{}”", fields::find(name).map_or(name, |field| field.called()));
    let word = |piece: &str| {
        let name = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        match name.contains(char::is_uppercase) && fields::find(name).is_some() {
            true => quoted(name) + &piece[name.len()..],
            false => piece.to_owned(),
        }
    };
    let part = |(at, part): (usize, &str)| match at % 2 {
        0 => part.split_inclusive(|c: char| !c.is_alphanumeric()).map(word).collect(),
        _ => quoted(part),
    };
    text.split('`').enumerate().map(part).collect::<Vec<String>>().concat()
}

fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_of_the_api_reaches_the_screen() {
        for (message, shown) in [
            (
                "perPayment, perDay, perMonth: give at least one",
                "Each payment, A day, A month: Give at least one.",
            ),
            (
                "autoPay: only with both perPayment and perDay",
                "A key pays: Only with both “Each payment” and “A day”.",
            ),
            ("to: must be after `from`", "To: Must be after “From”."),
            ("missing field `txHash`", "Transaction: Fill this in."),
            ("pathPrices./a: is not an amount", "Prices by path: Is not an amount."),
            ("already decided: it was paid", "Already decided: it was paid."),
        ] {
            assert_eq!(Problem::of(&ApiError::invalid(message)).with_labels(), shown);
        }
    }
}
