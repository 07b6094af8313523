//! Strict JSON for signed messages, where two readers must never disagree on a value.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The deepest nesting of arrays and objects that [`parse`] reads.
pub const MAX_DEPTH: usize = 16;

/// The deepest nesting that [`parse_document`] reads.
pub const MAX_DOCUMENT_DEPTH: usize = 64;

/// Parses one x402 message. A repeated key is an error, and a null member is dropped, because some
/// clients echo an absent field as null.
pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    Strict { depth: 0, max_depth: MAX_DEPTH, keep_nulls: false }.parse(bytes)
}

/// Parses JSON that holds other people's data, in which null has a meaning. A repeated key is an
/// error.
pub fn parse_document(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    Strict { depth: 0, max_depth: MAX_DOCUMENT_DEPTH, keep_nulls: true }.parse(bytes)
}

#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
    max_depth: usize,
    keep_nulls: bool,
}

impl Strict {
    fn parse(self, bytes: &[u8]) -> Result<Value, serde_json::Error> {
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let value = self.deserialize(&mut reader)?;
        reader.end()?;
        Ok(value)
    }

    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == self.max_depth {
            return Err(E::custom(format!("nested more than {} deep", self.max_depth)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($kind:ty)),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(inner)? {
            array.push(item);
        }
        Ok(Value::Array(array))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let (mut object, mut nulls) = (Map::new(), false);
        while let Some(key) = members.next_key::<String>()? {
            let value = members.next_value_seed(inner)?;
            nulls |= value.is_null();
            if object.insert(key, value).is_some() {
                return Err(de::Error::custom("a key is repeated"));
            }
        }
        if nulls && !self.keep_nulls {
            object.retain(|_, value| !value.is_null());
        }
        Ok(Value::Object(object))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        for text in [r#"{"a":1,"a":1}"#, r#"[{"b":{"a":null,"a":2}}]"#, r#"{"a":1,"\u0061":2}"#] {
            assert!(parse(text.as_bytes()).unwrap_err().to_string().contains("repeated"));
        }
    }

    #[test]
    fn null_equals_absent() {
        assert_eq!(parse(br#"{"a":null,"b":{"c":null}}"#).unwrap(), json!({"b": {}}));
        assert_eq!(parse_document(br#"{"a":null}"#).unwrap(), json!({"a": null}));
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(parse(nested(MAX_DEPTH + 1).as_bytes()).is_err());
    }
}
