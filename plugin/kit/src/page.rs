//! Paging through a list, newest first.

pub use farebox_store::Page;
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

impl PageQuery {
    /// How many to return, once that is checked.
    pub fn limit(&self) -> Result<u32, ApiError> {
        let limit =
            Some(self.limit.unwrap_or(DEFAULT_LIMIT)).filter(|it| (1..=MAX_LIMIT).contains(it));
        limit.ok_or_else(|| ApiError::invalid(format!("limit: must be from 1 to {MAX_LIMIT}")))
    }

    pub fn page(&self) -> Result<Page, ApiError> {
        let limit = self.limit()?;
        let before = self.cursor.as_deref().map_or(Ok(i64::MAX), |cursor| cursor.trim().parse());
        let before =
            before.map_err(|_| ApiError::invalid("cursor: must be the `next` of a page"))?;
        Ok(Page::new(before, limit))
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
