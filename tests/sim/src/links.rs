//! What the rail and the gateway await, with the faults in between.

use std::{collections::BTreeSet, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};
use farebox_plane::{
    price_reply::Price,
    rail::{
        Answer, Caller, CompleteReply, CompleteRequest, Outcome, PaidBillsReply, SettleRequest,
    },
    *,
};
use farebox_wire::{SettlementId, Usd, shares::Share};
use farebox_x402::{
    claim::{
        Claim,
        budget::{Budget, Subject},
        refund::{Refund, RefundAdmission},
        remark::Remark,
    },
    store::{
        Budgets, Change, CoverSearch, Filter, Refunds, Role, Statements, Store, Sums, Unpaid,
        Written,
    },
};

use crate::{
    chaos::Life,
    meters,
    world::{OPERATOR, PARTNER, PAYEE, SELLER, World},
};

pub const SERVES_FIRST: &str = " on credit";
pub const UP_TO: &str = " up to";
pub const PEER_DEADLINE: Duration = Duration::from_secs(2);
const RAIL_DEADLINE: Duration = Duration::from_secs(5);

/// One process's view of everything else.
pub struct Link {
    pub life: Life,
    pub world: Arc<World>,
}

impl Link {
    async fn local<T>(
        &self,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let broken = || StoreError { app: "x402", cause: "I/O error".into() };
        let fails = || self.life.chaos.chance(0.25) && self.life.chaos.fault("store errors");
        self.life.point().await;
        let result = if fails() { Err(broken()) } else { operation.await };
        self.life.point().await;
        // A commit can take effect and still report an error.
        if fails() { Err(broken()) } else { result }
    }

    pub async fn reply<T: Send + 'static>(&self, reply: T) -> Result<T, Unavailable> {
        self.life.call(PEER_DEADLINE, async { Ok(reply) }).await
    }

    async fn rail<T: Send + 'static, F: Future<Output = Result<T, Unavailable>> + Send>(
        &self,
        call: impl FnOnce(Arc<dyn Rail>) -> F + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (rail, death) = self.world.rail.lock().clone();
        let work = async move {
            death
                .run_until_cancelled(call(rail))
                .await
                .unwrap_or(Err(Unavailable::new("x402", "died")))
        };
        self.life.call(RAIL_DEADLINE, work).await
    }
}

macro_rules! ledger_through_faults {
    ($($name:ident($input:ty) -> $output:ty;)*) => {
        #[async_trait]
        impl Ledger for Link {$(
            async fn $name(&self, request: $input) -> Result<$output, Unavailable> {
                let books = self.world.books.clone();
                self.life.call(PEER_DEADLINE, async move { books.$name(request).await }).await
            }
        )*}
    };
}

ledger_through_faults! {
    asset(Empty) -> AssetReply;
    find_token(TransferRequest) -> FindTokenReply;
    top_up(TopUpRequest) -> Empty;
    note(NoteRequest) -> Empty;
}

macro_rules! store_through_faults {
    ($($store:ident { $($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)* })*) => {$(
        #[async_trait]
        impl $store for Link {$(
            async fn $name(&self, $($argument: $kind),*) -> Result<$output, StoreError> {
                self.local(self.world.store.$name($($argument),*)).await
            }
        )*}
    )*};
}

store_through_faults! {
    Store {
        write(change: Change) -> Written;
        has_funds(org: &str, amount: Usd, afresh: bool) -> bool;
        get(id: SettlementId) -> Option<Claim>;
        key_holder(signer: &str, key: [u8; 32]) -> Option<Claim>;
        last_pass(signer: &str, listing: &str) -> Option<Claim>;
        bill_holder(record: &str) -> Option<Claim>;
        able_to_cover(need: CoverSearch) -> Vec<Claim>;
        open(after: Option<Claim>, limit: u32) -> Vec<Claim>;
        unpaid(signer: &str, since_ms: i64) -> Unpaid;
        doubts(page: Page) -> Vec<(i64, Claim)>;
        remarks(id: SettlementId) -> Vec<Remark>;
        answer(id: SettlementId, wall_ms: i64) -> Option<Answer>;
        answer_bytes() -> Vec<(String, String, usize)>;
        forget_answers(wall_ms: i64, limit: u32) -> usize;
    }
    Budgets {
        set_budget(budget: Budget, max_per_org: u32) -> Option<Budget>;
        remove_budget(subject: Subject) -> Option<Budget>;
        budgets_of(subjects: BTreeSet<Subject>) -> Vec<Budget>;
        budgets(org: String, page: Page) -> Vec<(i64, Budget)>;
    }
    Refunds {
        refunds(settlement: SettlementId) -> Vec<Refund>;
        open_refund(claim: Claim, refund: Refund) -> RefundAdmission;
        lease_refund(id: String, steady_ms: i64, until_ms: i64) -> bool;
        book_refund(refund: Refund, undo: bool, wall_ms: i64) -> bool;
        end_refund(claim: Claim, refund: Refund) -> ();
        idle_refunds(steady_ms: i64, limit: u32) -> Vec<Refund>;
    }
    Statements {
        settled(filter: Filter, page: Page) -> Vec<(i64, Claim)>;
        sum(filter: Filter) -> Sums;
        given_back(ids: Vec<SettlementId>) -> Vec<(SettlementId, Share)>;
        by_transaction(hash: String) -> Vec<Claim>;
        sweep() -> ();
        sums(org: String, role: Role, days: Range<i64>, top: u32) -> (Vec<(i64, Sums)>, Vec<(String, Sums)>);
    }
}

#[async_trait]
impl Marketplace for Link {
    /// A listing is named for its network and its order, and is now and then repriced. Its fee and
    /// its split change all the time.
    async fn price(&self, request: PriceRequest) -> Result<PriceReply, Unavailable> {
        let listed_micros =
            if self.life.chaos.strikes("new prices", 0.03) { 20_000 } else { 10_000 };
        let amount_micros = request.billed_micros.unwrap_or(listed_micros);
        let chaos = &self.life.chaos;
        let cuts = [(OPERATOR, true), (PARTNER, false)].into_iter().filter(|_| chaos.chance(0.6));
        let offer = Offer {
            amount_micros,
            cuts: cuts
                .map(|(org, fee)| Cut {
                    org: org.into(),
                    basis_points: chaos.pick(0..4000) as u32,
                    fee,
                })
                .collect(),
            org: SELLER.into(),
            serve_first: request.listing.contains(SERVES_FIRST),
            is_maximum: request.listing.ends_with(UP_TO),
            rails: vec![request.listing.replace(SERVES_FIRST, "").replace(UP_TO, "")],
            ..Offer::default()
        };
        self.reply(PriceReply { price: Some(Price::Priced(offer)) }).await
    }

    async fn find_upstream(
        &self,
        _: FindUpstreamRequest,
    ) -> Result<FindUpstreamReply, Unavailable> {
        self.reply(FindUpstreamReply::default()).await
    }

    async fn find_site(&self, _: FindSiteRequest) -> Result<FindSiteReply, Unavailable> {
        self.reply(FindSiteReply::default()).await
    }

    async fn find_metered(
        &self,
        request: FindMeteredRequest,
    ) -> Result<FindMeteredReply, Unavailable> {
        self.reply(FindMeteredReply { listings: vec![meters::listing(request.key())] }).await
    }

    async fn find_names(&self, _: FindNamesRequest) -> Result<FindNamesReply, Unavailable> {
        self.reply(FindNamesReply::default()).await
    }

    async fn find_tool(&self, _: FindToolRequest) -> Result<FindToolReply, Unavailable> {
        self.reply(FindToolReply::default()).await
    }

    async fn search(&self, _: SearchRequest) -> Result<SearchReply, Unavailable> {
        self.reply(SearchReply::default()).await
    }
}

/// An `iam` that never fails, for the ledger's own routes.
pub struct NobodySuspended;

macro_rules! iam_that_knows_nobody {
    ($($name:ident($input:ty) -> $output:ty;)*) => {
        #[async_trait]
        impl Iam for Link {$(
            async fn $name(&self, _: $input) -> Result<$output, Unavailable> {
                self.reply(Default::default()).await
            }
        )*}

        #[async_trait]
        impl Iam for NobodySuspended {$(
            async fn $name(&self, _: $input) -> Result<$output, Unavailable> {
                Ok(Default::default())
            }
        )*}
    };
}

iam_that_knows_nobody! {
    resolve(ResolveRequest) -> ResolveReply;
    find_org(FindOrgRequest) -> FindOrgReply;
    find_key(FindKeyRequest) -> FindOrgReply;
    find_operator(Empty) -> FindLinkReply;
    open_session(OpenSessionRequest) -> ResolveReply;
    find_session(ResolveRequest) -> ResolveReply;
    close_session(ResolveRequest) -> Empty;
}

#[async_trait]
impl Wallets for Link {
    async fn find_wallet(&self, _: FindWalletRequest) -> Result<FindWalletReply, Unavailable> {
        self.reply(FindWalletReply {
            wallet: Some(Wallet { org: SELLER.into(), address: PAYEE.to_string() }),
        })
        .await
    }

    async fn find_crawler(&self, _: FindCrawlerRequest) -> Result<FindCrawlerReply, Unavailable> {
        self.reply(FindCrawlerReply::default()).await
    }

    async fn find_payee(&self, _: FindLinkRequest) -> Result<FindPayeeReply, Unavailable> {
        self.reply(FindPayeeReply::default()).await
    }

    /// An org is named for the address that it has linked.
    async fn find_link(&self, request: FindLinkRequest) -> Result<FindLinkReply, Unavailable> {
        self.reply(FindLinkReply { org: Some(request.address) }).await
    }
}

#[async_trait]
impl Rail for Link {
    async fn settle(&self, caller: Caller, request: SettleRequest) -> Result<Outcome, Unavailable> {
        let collecting = request.stage() == rail::Stage::Collect;
        let outcome = self.rail(async move |rail| rail.settle(caller, request).await).await?;
        // An answer on credit goes out as soon as the rail lets it.
        if let (true, Outcome::Receipt(receipt)) = (collecting, &outcome) {
            self.life.chaos.count(if receipt.payment_response.is_empty() {
                "released unpaid"
            } else {
                "collected"
            });
            self.world.witness.released(receipt.settlement_id.parse().unwrap(), &self.life);
        }
        if let (false, Outcome::Receipt(receipt)) = (collecting, &outcome) {
            self.world.witness.leased(receipt);
        }
        Ok(outcome)
    }

    async fn paid_bills(&self) -> Result<PaidBillsReply, Unavailable> {
        self.rail(async |rail| rail.paid_bills().await).await
    }

    async fn complete(&self, report: CompleteRequest) -> Result<CompleteReply, Unavailable> {
        let id = report.settlement_id.parse();
        let delivered = report.delivered && !report.renew && report.redirect.is_none();
        if report.renew && report.redirect.is_none() {
            self.life.chaos.count("renewals");
        }
        let reply = self.rail(async move |rail| rail.complete(report).await).await?;
        if delivered {
            self.world.witness.acknowledged(id.unwrap(), &self.life);
        }
        Ok(reply)
    }
}
