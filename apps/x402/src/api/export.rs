//! `GET /v1/x402/settlements.csv`: an org's receipts, for a spreadsheet.

use std::sync::Arc;

use axum::{Router, extract::Request, response::Response, routing::get};
use farebox_kit::{ApiError, clock::rfc3339, csv, identity, operation, page::PageQuery};
use farebox_plane::FindNamesRequest;
use farebox_wire::{Usd, shares, signed_usd};

use super::receipts::{ReceiptQuery, filter};
use crate::{
    claim::{Claim, receipt::status, state::PaymentState},
    flow::Flow,
    store::{Filter, Party, Role},
};

const ROWS_AT_ONCE: u32 = 500;
const COLUMNS: [&str; 19] = [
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
    "net",
];

pub(crate) fn routes(flow: &Arc<Flow>) -> Router {
    let flow = flow.clone();
    Router::new()
        .route("/v1/x402/settlements.csv", get(async move |request| export(flow, request).await))
}

/// What is left to export: the rest of one party's payments.
type Cursor = (Filter, Option<String>);

async fn export(flow: Arc<Flow>, request: Request) -> Result<Response, ApiError> {
    let (head, _) = request.into_parts();
    let caller = identity::account_holder(&head)?;
    let query: ReceiptQuery = operation::read_query(head.uri.query().unwrap_or_default())?;
    let first = (filter(&caller, &query)?, query.cursor);
    csv::download("receipts.csv", COLUMNS, first, move |cursor| page(flow.clone(), cursor)).await
}

/// A payee's own sales are followed by those that it has a share of.
async fn page(
    flow: Arc<Flow>,
    (filter, cursor): Cursor,
) -> Result<(Vec<[String; 19]>, Option<Cursor>), ApiError> {
    let page = PageQuery { limit: Some(ROWS_AT_ONCE), cursor }.page()?;
    let (mut claims, next): (Vec<Claim>, _) =
        page.finish(flow.store.settled(filter.clone(), page).await?);
    if let Party::Partner(org) = &filter.party {
        claims.retain(|claim| claim.payee_org != *org && !claim.is_top_up());
    }
    let listings = claims.iter().map(|claim| claim.listing.clone()).collect();
    let names =
        flow.context.peers.marketplace.find_names(FindNamesRequest { listings }).await?.names;
    let given = flow.store.given_back(claims.iter().map(|claim| claim.id).collect()).await?;
    let rows = claims.iter().map(|claim| {
        let gave = |org: &str| {
            let parts = given.iter().filter(|(id, part)| *id == claim.id && part.org == org);
            parts.map(|(_, part)| part.micros).sum()
        };
        let name = names.get(&claim.listing).cloned().unwrap_or_default();
        row(claim, name, &filter.party, net(claim, &filter.party, gave))
    });
    let rows = rows.collect();
    let next = match (next, &filter.party) {
        (Some(next), _) => Some((filter, Some(next))),
        (None, Party::Org(org, Role::Payee)) => {
            Some((Filter { party: Party::Partner(org.clone()), ..filter }, None))
        }
        (None, _) => None,
    };
    Ok((rows, next))
}

/// What a payment has cost its payer in the end, or has left a payee or a partner with. `gave` is
/// an org's part of its refunds on the ledger. A payee who has covered a partner's part can be left
/// with less than nothing.
fn net(claim: &Claim, party: &Party, gave: impl Fn(&str) -> u64) -> i64 {
    let (charge, cuts) = (claim.charge(), claim.shares());
    let (got, lost) = match party {
        _ if matches!(claim.progress.payment, PaymentState::Voiding | PaymentState::Voided) => {
            (0, 0)
        }
        // The operator owes a top-up to its buyer.
        Party::Org(_, Role::Payee) if claim.is_top_up() => (0, 0),
        Party::Org(org, Role::Payee) if claim.is_on_ledger() => {
            (shares::rest(charge, &cuts).micros(), gave(org))
        }
        Party::Partner(org) => {
            (cuts.iter().filter(|cut| cut.org == *org).map(|cut| cut.micros).sum(), gave(org))
        }
        _ => (charge.micros(), claim.progress.refunded.micros()),
    };
    got as i64 - lost as i64
}

/// A partner is not told who paid, or for which URL.
fn row(claim: &Claim, name: String, party: &Party, net_micros: i64) -> [String; 19] {
    let shared = |fee: bool| {
        let micros =
            claim.shares().iter().filter(|share| share.fee == fee).map(|share| share.micros).sum();
        match party {
            Party::Org(_, Role::Payee) => Usd::from_micros(micros).to_string(),
            _ => String::new(),
        }
    };
    let private = |text: Option<&String>| {
        text.filter(|_| !matches!(party, Party::Partner(_))).cloned().unwrap_or_default()
    };
    [
        claim.id.to_string(),
        rfc3339(claim.created_ms),
        rfc3339(claim.progress.settled_ms.unwrap_or_default()),
        status(claim).into(),
        claim.listing.clone(),
        name,
        private(Some(&claim.resource)),
        claim.charge().to_string(),
        claim.progress.refunded.to_string(),
        shared(true),
        shared(false),
        claim.backend.clone(),
        claim.network.clone(),
        private(claim.progress.tx_hash.as_ref()),
        private(claim.payer.as_ref()),
        private(Some(&claim.signer)),
        claim.payee_org.clone(),
        claim.payee.clone(),
        signed_usd(net_micros),
    ]
}
