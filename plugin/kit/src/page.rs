//! Paging through a list, newest first.

use serde::Deserialize;

use crate::ApiError;

const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 500;

/// The input of an operation that only lists.
#[derive(Debug, Default, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// How many to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// One page of rows, in descending order of their sequence numbers.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// Read rows whose sequence number is below this.
    pub before: i64,
    limit: u32,
}

impl PageQuery {
    pub fn page(&self) -> Result<Page, ApiError> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(ApiError::invalid(format!("limit: must be from 1 to {MAX_LIMIT}")));
        }
        let before = self.cursor.as_deref().map_or(Ok(i64::MAX), |cursor| cursor.trim().parse());
        let before =
            before.map_err(|_| ApiError::invalid("cursor: must be the `next` of a page"))?;
        Ok(Page { before, limit })
    }
}

impl Page {
    /// How many rows to read: one more than the page holds, to learn whether another follows.
    pub fn rows(self) -> u32 {
        self.limit + 1
    }

    /// Cuts numbered rows down to the page, and gives the cursor of the next one.
    pub fn finish<T, U: From<T>>(self, mut rows: Vec<(i64, T)>) -> (Vec<U>, Option<String>) {
        let more = rows.len() > self.limit as usize;
        rows.truncate(self.limit as usize);
        let next = rows.last().filter(|_| more).map(|(seq, _)| seq.to_string());
        (rows.into_iter().map(|(_, row)| row.into()).collect(), next)
    }
}

/// Declares the answer of a list operation: its items under a name of their own, and `next`.
#[macro_export]
macro_rules! page_of {
    ($page:ident { $items:ident: $item:ident }) => {
        /// One page, newest first.
        #[derive(serde::Serialize, utoipa::ToSchema)]
        struct $page {
            $items: Vec<$item>,
            /// The cursor of the next page; absent on the last.
            #[serde(skip_serializing_if = "Option::is_none")]
            next: Option<String>,
        }

        impl From<(Vec<$item>, Option<String>)> for $page {
            fn from(($items, next): (Vec<$item>, Option<String>)) -> Self {
                Self { $items, next }
            }
        }
    };
}
