//! The rail: quote, verify, claim, settle, deliver and reconcile, and the receipts.
//!
//! Start reading at `flow/sell.rs`; every change of state is in `claim/state`. Each folder uses only
//! those before it: `claim`, `store`, then `dialect`, `scheme` and `backend`, which do not use each
//! other, then `flow` and `api`.
//!
//! The rail calls `marketplace` for the price, `wallets` for the payee, `iam` for a key that the edge
//! has not resolved, and its backends to move money. It shares the ledger's database and process.
//!
//! Its public modules are internal: they are for the host, the simulation and the benchmarks.

mod api;
pub mod backend;
pub mod claim;
pub mod dialect;
mod flow;
pub mod scheme;
pub mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Context, Provides, StartError, Started,
    operation::{self, Spec},
};
use farebox_wire::x402::offer_receipt::Issuer;

pub use self::flow::{RailService, WaysToPay};
use self::{
    backend::{ChainBackend, LedgerBackend, StripeBackend},
    claim::seal::Seal,
    dialect::{
        Bazaar, Checkout, Crawler, Dialects, EvmCharge, GasSponsoring, Intent, Key, OpenIntent,
        PaymentAuth, QuoteTokens, SignInWithX, SignedReceipts, X402V1,
    },
    scheme::{AutoPay, ByVoucher, Card, CrawlerProof, Exact, PassCookie, PassProof, Upto},
    store::{
        Quotes, Store,
        sql::{self, Sql},
    },
};

/// The `x402` app.
pub struct X402App;

impl WaysToPay {
    /// x402's two schemes on the ledger, and nothing else.
    pub fn basic(store: Arc<dyn Store>, quotes: Arc<dyn Quotes>, context: &Context) -> Self {
        Self {
            dialects: Dialects::new(QuoteTokens::new(quotes, context)),
            schemes: vec![
                Arc::new(Exact { clock: context.clock.clone() }),
                Arc::new(Upto { clock: context.clock.clone() }),
            ],
            backends: vec![Arc::new(LedgerBackend::new(store, context))],
            seal: Seal::new(&rand::random()),
        }
    }
}

/// Every way to pay. A new one is registered here.
async fn register(
    store: &Arc<Sql>,
    issuer: Arc<Issuer>,
    seal: Seal,
    context: &Context,
) -> Result<WaysToPay, StartError> {
    let mut ways = WaysToPay::basic(store.clone(), store.clone(), context);
    let tokens = ways.dialects.tokens.clone();
    tokens.keys.ensure_key().await?;
    for network in &context.config.networks {
        ways.backends.push(ChainBackend::start(network, context).await?);
    }

    let stripe = StripeBackend::start(store.clone(), context)?;
    ways.backends.extend(stripe.clone().map(|stripe| stripe as _));
    let token_field = context.config.stripe.as_ref().map(|stripe| stripe.token_field);
    ways.schemes.push(Arc::new(Card { token_field: token_field.unwrap_or_default() }));
    ways.dialects.add(PaymentAuth::new(&tokens, context));
    ways.dialects.add(Intent::new(&tokens, stripe.map(intents_by), context));

    ways.schemes.push(Arc::new(CrawlerProof { context: context.clone() }));
    ways.dialects.add(Crawler::new(&tokens, context));

    let clock = &context.clock;
    ways.schemes.push(Arc::new(AutoPay { store: store.clone(), clock: clock.clone() }));
    ways.dialects.add(Key);

    let sign_in = SignInWithX { tokens: tokens.clone(), clock: clock.clone() };
    ways.schemes.push(Arc::new(PassProof));
    ways.dialects.add(sign_in.clone());
    ways.dialects.supplement(sign_in);
    ways.dialects.supplement(GasSponsoring);

    ways.schemes.push(Arc::new(ByVoucher { seal: seal.clone(), context: context.clone() }));
    ways.schemes.push(Arc::new(PassCookie { seal: seal.clone(), clock: clock.clone() }));
    ways.dialects.add_checkout(Checkout::new(&tokens, seal.clone(), context));
    ways.seal = seal;

    let evm_charge = EvmCharge { tokens: tokens.clone(), clock: clock.clone() };
    let version_1 = X402V1 { tokens, config: context.config.clone() };
    ways.dialects.add(evm_charge.clone());
    ways.dialects.add(version_1.clone());
    ways.dialects.supplement(SignedReceipts {
        issuer,
        public_url: context.public_url.clone(),
        clock: clock.clone(),
    });
    ways.dialects.supplement(Bazaar);
    ways.dialects.supplement(evm_charge);
    ways.dialects.supplement(version_1);
    Ok(ways)
}

fn intents_by(stripe: Arc<StripeBackend>) -> OpenIntent {
    Box::new(move |settlement, cents, expires_ms| {
        let stripe = stripe.clone();
        Box::pin(async move { stripe.open_intent(settlement, cents, expires_ms).await })
    })
}

impl RailService {
    /// The routes of the rail's operations.
    pub fn routes(&self) -> axum::Router {
        api::routes(&self.flow)
    }
}

#[async_trait]
impl App for X402App {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let store = Arc::new(Sql::open(context.open(sql::SCHEMA).await?)?);
        context.retire(&store.db, sql::RETIRE);
        context.retire(&store.db, sql::RETIRE_FAILURES);
        let seed = store.receipt_key(rand::random()).await?;
        let issuer = Arc::new(Issuer::new(&seed));
        let identity = api::did_routes(&issuer, &context.public_url);
        let ways = register(&store, issuer, Seal::new(&seed), context).await?;
        let rail = RailService::start(store, ways, context).await?;
        let totals = api::keep_up(rail.flow.clone());
        context.tasks.spawn(context.stopping.clone().run_until_cancelled_owned(totals));
        Ok(Started::new(rail.routes().merge(identity), Some(Provides::Rail(Arc::new(rail)))))
    }
}
