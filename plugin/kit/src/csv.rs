//! Rows for a spreadsheet, read a page at a time as the client takes them.

use std::borrow::Cow;

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};

use crate::ApiError;

/// `page` gives the rows at a cursor, and the next cursor if there is one. A failure of the first
/// page is the answer, and that of a later one breaks the connection.
pub async fn download<const N: usize, C, F>(
    file_name: &str,
    columns: [&str; N],
    first: C,
    page: impl Fn(C) -> F + Send + 'static,
) -> Result<Response, ApiError>
where
    C: Send + 'static,
    F: Future<Output = Result<(Vec<[String; N]>, Option<C>), ApiError>> + Send + 'static,
{
    let reading = page(first);
    let (rows, next) = reading.await?;
    let start = write([columns.map(String::from)].into_iter().chain(rows));
    let rest = stream::try_unfold(next, move |cursor| {
        let reading = cursor.map(&page);
        async move {
            let Some(reading) = reading else { return Ok::<_, ApiError>(None) };
            let (rows, next) = reading.await?;
            Ok(Some((write(rows)?, next)))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, &format!("attachment; filename=\"{file_name}\"")),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Body::from_stream(stream::iter([start]).chain(rest))).into_response())
}

fn write<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<Vec<u8>, ApiError> {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    let written = rows
        .into_iter()
        .try_for_each(|row| writer.write_record(row.iter().map(|cell| as_text(cell).into_owned())));
    written
        .ok()
        .and_then(|()| writer.into_inner().ok())
        .ok_or_else(|| ApiError::unavailable("the rows could not be written"))
}

/// Puts an apostrophe before whatever a spreadsheet would run as a formula. One that is set to split
/// at semicolons or tabs starts a new cell there, even inside quotes.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = |part: &str| {
        part.trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let parts = || cell.split_inclusive([';', '\t', '\n']);
    let is_amount = cell
        .strip_prefix('-')
        .is_some_and(|rest| rest.bytes().all(|it| matches!(it, b'0'..=b'9' | b'.')));
    match !is_amount && parts().any(is_formula) {
        true => parts().flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect(),
        false => cell.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula() {
        for (cell, safe) in [
            ("=1+1", "'=1+1"),
            (" @sum", "' @sum"),
            ("a;-2", "a;'-2"),
            ("＝1", "'＝1"),
            ("a=b", "a=b"),
            ("0.01", "0.01"),
            ("-0.01", "-0.01"),
            ("-1+1", "'-1+1"),
        ] {
            assert_eq!(as_text(cell), safe);
        }
    }
}
