//! What goes into a statement, and what comes out of one, on either engine.

use std::borrow::Cow;

use farebox_wire::{SettlementId, Usd};
use rusqlite::types::{Assign, FromSql, ValueRef};
use tokio_postgres::types::Type;

use super::{SqlError, SqlResult};

/// A parameter. A null has a type too, since PostgreSQL needs to know it.
#[derive(Clone, PartialEq)]
pub enum Value<'a> {
    Flag(Option<bool>),
    Number(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
}

impl Value<'_> {
    pub(crate) fn to_static(&self) -> Value<'static> {
        match self {
            Self::Flag(flag) => Value::Flag(*flag),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text.as_deref().map(|text| text.to_owned().into())),
            Self::Bytes(bytes) => Value::Bytes(bytes.as_deref().map(|bytes| bytes.to_vec().into())),
        }
    }
}

/// What can be a parameter.
pub trait Param<'a> {
    const NULL: Value<'static>;

    fn value(self) -> Value<'a>;
}

/// The parameters of a statement.
#[macro_export]
macro_rules! params {
    ($($param:expr),* $(,)?) => { [$($crate::Param::value($param)),*] };
}

macro_rules! param {
    ($($kind:ty => $variant:ident, $convert:expr;)*) => {$(
        impl<'a> Param<'a> for $kind {
            const NULL: Value<'static> = Value::$variant(None);

            fn value(self) -> Value<'a> {
                Value::$variant(Some($convert(self)))
            }
        }
    )*};
}

param! {
    bool => Flag, bool::from;
    i64 => Number, i64::from;
    u32 => Number, i64::from;
    Usd => Number, |amount: Usd| i64::try_from(amount.micros()).unwrap_or(i64::MAX);
    &'a str => Text, Cow::Borrowed;
    &'a String => Text, Cow::from;
    String => Text, Cow::Owned;
    &'a [u8] => Bytes, Cow::Borrowed;
    &'a [u8; 32] => Bytes, Cow::from;
    &'a SettlementId => Bytes, |id: &'a SettlementId| Cow::from(&id.0);
    Vec<u8> => Bytes, Cow::Owned;
}

impl<'a, T: Param<'a>> Param<'a> for Option<T> {
    const NULL: Value<'static> = T::NULL;

    fn value(self) -> Value<'a> {
        self.map_or(T::NULL, T::value)
    }
}

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self, slot: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Flag(flag) => flag.to_sql(slot),
            Self::Number(number) => number.to_sql(slot),
            Self::Text(text) => text.as_deref().to_sql(slot),
            Self::Bytes(bytes) => bytes.as_deref().to_sql(slot),
        }
    }
}

/// One row of a result.
#[derive(Clone, Copy)]
pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

/// A column's position or its name.
pub trait Column:
    rusqlite::RowIndex + tokio_postgres::row::RowIndex + std::fmt::Display + Copy
{
    fn kind(self, row: &tokio_postgres::Row) -> Option<&Type>;
}

impl Column for usize {
    fn kind(self, row: &tokio_postgres::Row) -> Option<&Type> {
        Some(row.columns().get(self)?.type_())
    }
}

impl Column for &str {
    fn kind(self, row: &tokio_postgres::Row) -> Option<&Type> {
        Some(row.columns().iter().find(|column| column.name() == self)?.type_())
    }
}

impl<'a> Row<'a> {
    pub fn get<T: FromSql>(self, column: impl Column) -> SqlResult<T> {
        T::column_result(self.raw(column)?)
            .map_err(|error| SqlError::Failed(format!("column {column}: {error}")))
    }

    pub fn usd(self, column: impl Column) -> SqlResult<Usd> {
        self.get(column).map(Usd::from_micros)
    }

    /// A column of JSON text.
    pub fn json<T: serde::de::DeserializeOwned>(self, column: impl Column) -> SqlResult<T> {
        let text = self.raw(column)?.as_str().unwrap_or("null");
        serde_json::from_str(text)
            .map_err(|error| SqlError::Failed(format!("column {column}: {error}")))
    }

    /// A column as a parameter for SQLite, where a null needs no type.
    pub fn value(self, column: impl Column) -> SqlResult<Value<'a>> {
        Ok(match self.raw(column)? {
            ValueRef::Integer(number) => number.value(),
            ValueRef::Blob(bytes) => bytes.value(),
            other => Value::Text(other.as_str().ok().map(Cow::from)),
        })
    }

    pub fn raw(self, column: impl Column) -> SqlResult<ValueRef<'a>> {
        let row = match self {
            Self::Sqlite(row) => return Ok(row.get_ref(column)?),
            Self::Postgres(row) => row,
        };
        let value = match column.kind(row) {
            Some(&Type::BOOL) => {
                row.try_get::<_, Option<bool>>(column)?.map(i64::from).map(ValueRef::Integer)
            }
            Some(&Type::INT4) => {
                row.try_get::<_, Option<i32>>(column)?.map(i64::from).map(ValueRef::Integer)
            }
            Some(&Type::INT8) => row.try_get::<_, Option<i64>>(column)?.map(ValueRef::Integer),
            Some(&Type::BYTEA) => row.try_get::<_, Option<&[u8]>>(column)?.map(ValueRef::Blob),
            _ => row.try_get::<_, Option<&str>>(column)?.map(ValueRef::from),
        };
        Ok(value.unwrap_or(ValueRef::Null))
    }
}

/// Declares an enum that stores keep as one of a fixed set of words.
#[macro_export]
macro_rules! stored_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl<'a> $crate::Param<'a> for $name {
            const NULL: $crate::Value<'static> = $crate::Value::Text(None);

            fn value(self) -> $crate::Value<'a> {
                $crate::Param::value(self.as_str())
            }
        }

        impl $crate::types::FromSql for $name {
            fn column_result(value: $crate::types::ValueRef<'_>) -> $crate::types::FromSqlResult<Self> {
                match value.as_str()? {
                    $($word => Ok(Self::$variant),)*
                    _ => Err($crate::types::FromSqlError::InvalidType),
                }
            }
        }
    };
}
