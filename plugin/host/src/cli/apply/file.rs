//! Reads `[[listings]]` into the API's own JSON, and remembers the line of each field.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// The fields whose numbers are exact decimals, which the API takes as strings.
const DECIMALS: [&str; 6] =
    ["price", "methodPrices", "pathPrices", "splits", "inputPerMillion", "outputPerMillion"];
/// The fields in which `${NAME}` is an environment variable.
const FROM_ENVIRONMENT: [&str; 4] = ["secretHeader", "upstream", "serviceUrl", "wallet"];

pub struct ListingsFile {
    pub listings: Vec<Map<String, Value>>,
    /// For each listing: the line of its header, and those of its fields.
    lines: Vec<(usize, BTreeMap<String, usize>)>,
}

impl ListingsFile {
    /// An error starts with its line. `variable` looks one up in the environment.
    pub fn read(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let line =
            |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let at = |offset, problem: &str| format!("line {}: {problem}", line(offset));
        // Its message alone, since the line itself may hold a secret.
        let root = DeTable::parse(text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        if let Some(other) = root.get_ref().keys().find(|key| key.get_ref() != "listings") {
            return Err(at(
                other.span().start,
                &format!("{}: the file holds only [[listings]]", other.get_ref()),
            ));
        }
        let tables = root
            .get_ref()
            .get("listings")
            .ok_or("it has no [[listings]]; for none, write `listings = []`")?;
        let not_tables = |value: &Spanned<DeValue<'_>>| {
            at(value.span().start, "start each listing with [[listings]]")
        };
        let mut file = Self { listings: Vec::new(), lines: Vec::new() };
        for table in tables.get_ref().as_array().ok_or_else(|| not_tables(tables))?.iter() {
            let (mut listing, mut lines) = (Map::new(), BTreeMap::new());
            for (key, value) in table.get_ref().as_table().ok_or_else(|| not_tables(table))? {
                let (name, start) = (key.get_ref().to_string(), key.span().start);
                let value = field(&name, value.get_ref(), &variable)
                    .map_err(|it| at(start, &format!("{name}: {it}")))?;
                lines.insert(name.clone(), line(start));
                listing.insert(name, value);
            }
            file.listings.push(listing);
            file.lines.push((line(table.span().start), lines));
        }
        Ok(file)
    }

    /// Rewrites the server's `listings[2].price: …` to start with a line. None if it is about no listing.
    pub fn locate(&self, message: &str) -> Option<String> {
        let (index, rest) = message.strip_prefix("listings[")?.split_once(']')?;
        let ((header, fields), rest) = (
            self.lines.get(index.parse::<usize>().ok()?)?,
            rest.trim_start_matches(['.', ':', ' ']),
        );
        let named =
            rest.split(':').next()?.split([',', '.', '[']).find_map(|name| fields.get(name.trim()));
        Some(format!("line {}: {rest}", named.unwrap_or(header)))
    }
}

fn field(
    name: &str,
    value: &DeValue<'_>,
    variable: &impl Fn(&str) -> Option<String>,
) -> Result<Value, String> {
    match value.as_str().filter(|_| FROM_ENVIRONMENT.contains(&name)) {
        Some(text) if name == "secretHeader" && !text.contains("${") && !text.is_empty() => {
            Err("keep its value out of the file, like \"X-Secret: ${GATEWAY_SECRET}\"".into())
        }
        Some(text) => expand(text, variable).map(Value::from),
        None => to_json(value, DECIMALS.contains(&name)),
    }
}

fn expand(text: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut pieces = text.split("${");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.try_fold(first, |done, piece| {
        let (name, rest) = piece.split_once('}').ok_or("a `${` has no `}`")?;
        let value = variable(name.trim()).filter(|value| !value.trim().is_empty());
        Ok(done
            + value.ok_or_else(|| format!("the environment variable {name} is not set"))?.trim()
            + rest)
    })
}

/// A decimal keeps the digits that were typed, and never passes through a float.
fn to_json(value: &DeValue<'_>, is_decimal: bool) -> Result<Value, String> {
    let number = |digits: &str| match is_decimal {
        true => Ok(digits.into()),
        false => {
            digits.trim_start_matches('+').parse().map_err(|_| "is not a plain number".to_owned())
        }
    };
    match value {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Integer(integer) if integer.radix() == 10 => number(integer.as_str()),
        DeValue::Integer(_) => Err("put it in quotes, or write it in decimal".into()),
        DeValue::Float(float) => number(float.as_str()),
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Datetime(time) => Ok(time.to_string().into()),
        DeValue::Array(items) => {
            items.iter().map(|item| to_json(item.get_ref(), is_decimal)).collect()
        }
        DeValue::Table(members) => {
            let member = |(key, member): (&Spanned<_>, &Spanned<DeValue<'_>>)| {
                Ok((ToString::to_string(key.get_ref()), to_json(member.get_ref(), is_decimal)?))
            };
            members.iter().map(member).collect::<Result<Map<_, _>, String>>().map(Value::Object)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<ListingsFile, String> {
        ListingsFile::read(text, |name| (name == "SET").then(|| "hush\n".into()))
    }

    #[test]
    fn a_file_as_people_type_it_gives_the_apis_json() {
        let typed = "\u{feff}[[listings]]\r\nprice = 0.10\r\nmaxBodyBytes = 1_000\r\nsecretHeader = 'X-S: a${SET}b'\r\n\
                     description = 'Costs ${SET}'\r\n[listings.pathPrices]\r\n'POST /a' = 2\r\n";
        let expected = json!([{
            "price": "0.10", "maxBodyBytes": 1000, "secretHeader": "X-S: ahushb", "description": "Costs ${SET}",
            "pathPrices": {"POST /a": "2"},
        }]);
        assert_eq!(json!(read(typed).unwrap().listings), expected);
    }

    #[test]
    fn a_mistake_names_its_line_and_shows_no_secret() {
        for (text, start) in [
            ("[[listings]]\n\nsecretHeader = 'X-S: hush'", "line 3: secretHeader: keep"),
            ("[[listings]]\nsecretHeader = X-S: hush", "line 2: "),
            (
                "[[listings]]\nupstream = '${UNSET}'",
                "line 2: upstream: the environment variable UNSET",
            ),
            ("[[listings]]\nwallet = 0x12", "line 2: wallet: put it in quotes"),
            ("\n[[listing]]\nslug = 'a'", "line 2: listing: "),
            ("[listings]\nslug = 'a'", "line 1: start each"),
            ("# empty", "it has no"),
        ] {
            let error = read(text).err().unwrap();
            assert!(error.starts_with(start) && !error.contains("hush"), "{error}");
        }
        let file =
            read("[[listings]]\nname = 'a'\n\n[[listings]]\nname = 'b'\nfreePaths = []").unwrap();
        for (message, located) in [
            ("listings[1].name: is wrong", "line 5: name: is wrong"),
            (
                "listings[1].pathPrices, freePaths: one price",
                "line 6: pathPrices, freePaths: one price",
            ),
            ("listings[1]: missing field `wallet`", "line 4: missing field `wallet`"),
        ] {
            assert_eq!(file.locate(message).unwrap(), located);
        }
    }
}
