//! `GET /v1/ledger/statement`, and the same as CSV.

use std::{ops::Range, sync::Arc};

use axum::{Router, extract::Request, http::Method, response::Response, routing::get};
use farebox_kit::{
    ApiError, Principal,
    clock::{month_of, period, rfc3339},
    csv, identity,
    operation::{self, Operation},
    page::PageQuery,
};
use farebox_wire::signed_usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Books,
    statement::{self, Line, Place},
};

const ROWS_AT_ONCE: u32 = 500;
/// More than the entries of any one row: the payee's part, the fee and eight splits.
const ENTRIES_PER_ROW: u32 = 16;

pub fn operation() -> Operation<Books> {
    Operation::new(Method::GET, "/v1/ledger/statement", read)
        .command("ledger statement get", "List every movement of your balance, oldest first")
}

pub fn csv_routes(app: &Arc<Books>) -> Router {
    let app = app.clone();
    Router::new()
        .route("/v1/ledger/statement.csv", get(async move |request| export(app, request).await))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StatementQuery {
    /// From this UTC day or RFC 3339 time.
    from: Option<String>,
    /// Up to the end of this day, or before this time.
    to: Option<String>,
    /// The most rows to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Amounts are US dollars, and are signed. They follow the available balance.
#[derive(Serialize, ToSchema)]
struct Statement {
    /// The balance at the start of the whole period.
    #[schema(example = "0.00")]
    opening: String,
    /// The balance at its end, or now if it has not ended.
    #[schema(example = "25.00")]
    closing: String,
    entries: Vec<StatementEntry>,
    /// The cursor of the next page; absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"at": "2026-01-15T09:30:00Z", "kind": "deposit", "ref": "invoice-1042", "amount": "25.00", "balance": "25.00"}))]
struct StatementEntry {
    at: String,
    /// `deposit`, `top_up`, `purchase`, `void`, `sale`, `fee`, `split`, `refund`, `refund_undone`, `payout`,
    /// `payout_rejected`, `token`, `token_released`, `maximum` or `maximum_released`.
    kind: &'static str,
    /// The settlement id, the payout's id or the deposit's ref.
    r#ref: String,
    amount: String,
    /// The balance after it.
    balance: String,
}

impl From<Line> for StatementEntry {
    fn from(line: Line) -> Self {
        Self {
            at: rfc3339(line.place.at_ms),
            kind: line.kind,
            r#ref: line.reference,
            amount: signed_usd(line.micros),
            balance: signed_usd(line.place.balance_micros),
        }
    }
}

fn cursor(Place { at_ms, seq, balance_micros }: Place) -> String {
    format!("{at_ms}_{seq}_{balance_micros}")
}

fn place(cursor: &str) -> Result<Place, ApiError> {
    match cursor.trim().split('_').map(str::parse).collect::<Vec<_>>()[..] {
        [Ok(at_ms), Ok(seq), Ok(balance_micros)] => Ok(Place { at_ms, seq, balance_micros }),
        _ => Err(ApiError::invalid("cursor: must be the `next` of a page")),
    }
}

/// One org's statement for one period.
struct Reader {
    app: Arc<Books>,
    org: String,
    period_ms: Range<i64>,
}

impl Reader {
    /// Closes the months that have ended, so that what is shown of them stays true.
    async fn open(
        app: Arc<Books>,
        caller: &Principal,
        query: &StatementQuery,
    ) -> Result<(Self, Place), ApiError> {
        let (org, period_ms) =
            (caller.scope().to_owned(), period(query.from.as_deref(), query.to.as_deref())?);
        app.store.close_before(month_of(app.context.clock.wall_ms()).start).await?;
        let balance_micros = match period_ms.start {
            ..=0 => 0,
            start_ms => app.store.balance_at(org.clone(), start_ms).await?,
        };
        let start = Place { at_ms: period_ms.start, seq: 0, balance_micros };
        Ok((Self { app, org, period_ms }, start))
    }

    /// Up to `limit` rows, and whether there are more.
    async fn page(&self, after: Place, limit: u32) -> Result<(Vec<Line>, bool), ApiError> {
        let wanted = limit + ENTRIES_PER_ROW;
        let entries =
            self.app.store.entries(self.org.clone(), after, self.period_ms.end, wanted).await?;
        let mut lines = statement::lines(&self.org, after, &entries);
        // The last row may have more entries than were read.
        let is_cut = entries.len() == wanted as usize && lines.pop().is_some();
        let has_more = is_cut || lines.len() > limit as usize;
        lines.truncate(limit as usize);
        Ok((lines, has_more))
    }
}

async fn read(
    app: Arc<Books>,
    caller: Principal,
    query: StatementQuery,
) -> Result<Statement, ApiError> {
    let limit = PageQuery { limit: query.limit, cursor: None }.limit()?;
    let (reader, start) = Reader::open(app, &caller, &query).await?;
    let after = query.cursor.as_deref().map_or(Ok(start), place)?;
    let (lines, has_more) = reader.page(after, limit).await?;
    let end = lines.last().map_or(after, |line| line.place);
    let closing_micros = match has_more {
        true => reader.app.store.balance_at(reader.org, reader.period_ms.end).await?,
        false => end.balance_micros,
    };
    Ok(Statement {
        opening: signed_usd(start.balance_micros),
        closing: signed_usd(closing_micros),
        entries: lines.into_iter().map(Into::into).collect(),
        next: has_more.then(|| cursor(end)),
    })
}

/// Its first and last rows are the opening and the closing balance.
async fn export(app: Arc<Books>, request: Request) -> Result<Response, ApiError> {
    let (head, _) = request.into_parts();
    let caller = head.extensions.get::<Principal>().ok_or_else(identity::no_key)?;
    let query = operation::read_query(head.uri.query().unwrap_or_default())?;
    let (reader, start) = Reader::open(app, caller, &query).await?;
    let reader = Arc::new(reader);
    let page = move |after: Place| {
        let reader = reader.clone();
        async move {
            let (lines, has_more) = reader.page(after, ROWS_AT_ONCE).await?;
            let end = lines.last().map_or(after, |line| line.place);
            let balance = |kind: &str, at: Place| {
                ["", kind, "", "", &signed_usd(at.balance_micros)].map(String::from)
            };
            let row = |it: StatementEntry| [it.at, it.kind.into(), it.r#ref, it.amount, it.balance];
            let rows = (after == start).then(|| balance("opening", start)).into_iter();
            let rows = rows.chain(lines.into_iter().map(Into::into).map(row));
            Ok((
                rows.chain((!has_more).then(|| balance("closing", end))).collect(),
                has_more.then_some(end),
            ))
        }
    };
    csv::download("statement.csv", ["at", "kind", "ref", "amount", "balance"], start, page).await
}
