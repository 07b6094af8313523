//! `GET /v1/x402/settlements.csv`: an org's receipts, for a spreadsheet.

use std::{borrow::Cow, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use farebox_kit::{ApiError, clock::rfc3339, identity, operation, page::PageQuery};
use farebox_plane::FindNamesRequest;
use farebox_wire::Usd;
use futures_util::{StreamExt, stream};

use super::receipts::{ReceiptQuery, filter};
use crate::{
    claim::{Claim, receipt::status},
    flow::Flow,
    store::{Filter, Party, Role},
};

const ROWS_AT_ONCE: u32 = 500;
const COLUMNS: [&str; 18] = [
    "id",
    "createdAt",
    "settledAt",
    "status",
    "listing",
    "listingName",
    "resource",
    "amount",
    "refunded",
    "fee",
    "splits",
    "settledVia",
    "network",
    "txHash",
    "payer",
    "from",
    "payeeOrg",
    "payee",
];

pub(crate) fn routes(flow: &Arc<Flow>) -> Router {
    let flow = flow.clone();
    Router::new()
        .route("/v1/x402/settlements.csv", get(async move |request| export(flow, request).await))
}

/// Reads a page at a time, as the client takes them. A failure on the way breaks the connection.
async fn export(flow: Arc<Flow>, request: Request) -> Result<Response, ApiError> {
    let (head, _) = request.into_parts();
    let caller = identity::account_holder(&head)?;
    let query: ReceiptQuery = operation::read_query(head.uri.query().unwrap_or_default())?;
    let filter = filter(&caller, &query)?;
    let (first, next) = csv_page(&flow, &filter, query.cursor).await?;
    let rest = stream::try_unfold((flow, filter, next), async |(flow, filter, cursor)| {
        let Some(cursor) = cursor else { return Ok::<_, ApiError>(None) };
        let (rows, next) = csv_page(&flow, &filter, Some(cursor)).await?;
        Ok(Some((rows, (flow, filter, next))))
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"statement.csv\""),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((
        headers,
        Body::from_stream(stream::iter([csv([COLUMNS.map(String::from)]), Ok(first)]).chain(rest)),
    )
        .into_response())
}

async fn csv_page(
    flow: &Flow,
    filter: &Filter,
    cursor: Option<String>,
) -> Result<(Vec<u8>, Option<String>), ApiError> {
    let page = PageQuery { limit: Some(ROWS_AT_ONCE), cursor }.page()?;
    let (claims, next): (Vec<Claim>, _) =
        page.finish(flow.store.settled(filter.clone(), page).await?);
    let listings = claims.iter().map(|claim| claim.listing.clone()).collect();
    let names =
        flow.context.peers.marketplace.find_names(FindNamesRequest { listings }).await?.names;
    let is_payee = matches!(filter.party, Party::Org(_, Role::Payee));
    Ok((
        csv(claims.iter().map(|claim| row(claim, names.get(&claim.listing).cloned(), is_payee)))?,
        next,
    ))
}

fn row(claim: &Claim, name: Option<String>, is_payee: bool) -> [String; 18] {
    let shared = |fee: bool| {
        let micros =
            claim.shares().iter().filter(|share| share.fee == fee).map(|share| share.micros).sum();
        if is_payee { Usd::from_micros(micros).to_string() } else { String::new() }
    };
    [
        claim.id.to_string(),
        rfc3339(claim.created_ms),
        rfc3339(claim.progress.settled_ms.unwrap_or_default()),
        status(claim).into(),
        claim.listing.clone(),
        name.unwrap_or_default(),
        claim.resource.clone(),
        claim.charge().to_string(),
        claim.progress.refunded.to_string(),
        shared(true),
        shared(false),
        claim.backend.clone(),
        claim.network.clone(),
        claim.progress.tx_hash.clone().unwrap_or_default(),
        claim.payer.clone().unwrap_or_default(),
        claim.signer.clone(),
        claim.payee_org.clone(),
        claim.payee.clone(),
    ]
}

fn csv(rows: impl IntoIterator<Item = [String; 18]>) -> Result<Vec<u8>, ApiError> {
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
        .ok_or_else(|| ApiError::unavailable("the statement could not be written"))
}

/// Puts an apostrophe before whatever a spreadsheet would run as a formula. One that is set to split
/// at semicolons or tabs starts a new cell there, even inside quotes.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = |part: &str| {
        part.trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let parts = || cell.split_inclusive([';', '\t', '\n']);
    match parts().any(is_formula) {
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
        ] {
            assert_eq!(as_text(cell), safe);
        }
    }
}
