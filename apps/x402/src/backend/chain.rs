//! Pays on a chain, through a facilitator. With an RPC, the chain has the last word.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_chain::{Chain, Fate, NONCE_USED, Sighting};
use farebox_kit::{ApiError, Context, StartError, config::ChainConfig};
use farebox_plane::{FindLinkRequest, Unavailable, Wallet};
use farebox_wire::{
    Usd,
    networks::Family,
    transfer::Transfer,
    x402::{self, FacilitatorRequest, PaymentPayload, Reason, Requirements, VerifyResponse},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{
    Backend, Movement, Offered, SIGNATURE_LIFE_SECS, Stop, Verified,
    facilitator::{Facilitator, Told},
    reasons::{Meaning, may_be_too_early, meaning, usual},
};
use crate::{claim::Claim, refund::Refund};

const POLL: Duration = Duration::from_millis(300);
const AWAIT_BLOCK: Duration = Duration::from_secs(1);
const SUPPORTED_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a facilitator that names no fee payer is asked again.
const SUPPORTED_RETRY_MS: i64 = 5_000;

pub struct ChainBackend {
    config: ChainConfig,
    facilitator: Facilitator,
    chain: Option<Arc<Chain>>,
    /// The same node, even where payments do not need it.
    node: Option<Arc<Chain>>,
    /// On Solana: the last answer of `/supported`, and when it was asked.
    fee_payer: Mutex<Option<(i64, Result<String, Unavailable>)>>,
    context: Context,
}

/// This is a stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Evidence {
    /// The very bytes that `/verify` accepted.
    request: String,
    verified_payer: Option<String>,
    seen: Option<Sighting>,
    /// Whether it was made for our own facilitator, which the config may since have changed.
    own: bool,
}

/// A claim's evidence, read.
struct Case {
    evidence: Evidence,
    terms: Requirements,
    transfer: Transfer,
    /// The last transaction that the facilitator has named. It outlives a call that times out.
    named: Mutex<Option<String>>,
}

impl Case {
    fn of(claim: &Claim) -> Option<Self> {
        let evidence: Evidence = serde_json::from_str(claim.evidence.as_ref()?).ok()?;
        let request = FacilitatorRequest::from_json(evidence.request.as_bytes()).ok()?;
        let transfer = Transfer::read(&request.payment_payload).ok()??;
        let named = claim.progress.tx_hash.clone().into();
        Some(Self { evidence, terms: request.payment_requirements, transfer, named })
    }

    /// Adds the named transaction to a doubt. No `outcome` means that the time ran out.
    fn conclude(&self, outcome: Option<Movement>) -> Movement {
        match (outcome, self.named.lock().take()) {
            (None | Some(Movement::InDoubt), Some(tx_hash)) => Movement::Pending { tx_hash },
            (outcome, _) => outcome.unwrap_or(Movement::InDoubt),
        }
    }

    fn had_expired(&self, claim: &Claim, wall_ms: i64) -> bool {
        match self.transfer {
            Transfer::Solana(_) => wall_ms > claim.expires_ms,
            Transfer::Evm(_) => {
                self.transfer.check_time(wall_ms.max(claim.created_ms) as u64 / 1000, 0).is_err()
            }
        }
    }
}

impl ChainBackend {
    pub async fn start(config: &ChainConfig, context: &Context) -> Result<Arc<Self>, StartError> {
        Self::through(Facilitator::start(config, context).await?, config, context).await
    }

    /// For the simulation: `service` answers in place of the facilitator that `config` names.
    #[doc(hidden)]
    pub async fn simulated(
        service: Arc<dyn farebox_plane::Facilitator>,
        config: &ChainConfig,
        context: &Context,
    ) -> Result<Arc<Self>, StartError> {
        Self::through(Facilitator::stranger(service), config, context).await
    }

    async fn through(
        facilitator: Facilitator,
        config: &ChainConfig,
        context: &Context,
    ) -> Result<Arc<Self>, StartError> {
        // Nobody else can send what our own fee payer must sign, so its word is the chain's.
        let needs_chain = !(facilitator.is_own && config.family == Family::Solana);
        let node = Chain::connect(config).await?.map(Arc::new);
        let chain = node.clone().filter(|_| needs_chain);
        let (config, context) = (config.clone(), context.clone());
        Ok(Arc::new(Self {
            config,
            facilitator,
            chain,
            node,
            fee_payer: Mutex::default(),
            context,
        }))
    }

    fn deadline(&self) -> Duration {
        self.context.config.x402.chain_deadline()
    }

    /// Kept, since a facilitator may name another each time, and the echo must match the challenge.
    async fn fee_payer(&self) -> Result<String, Unavailable> {
        let (now_ms, known) = (self.context.clock.steady_ms(), self.fee_payer.lock().clone());
        if let Some((_, answer)) =
            known.filter(|(at_ms, answer)| answer.is_ok() || now_ms < at_ms + SUPPORTED_RETRY_MS)
        {
            return answer;
        }
        let asked = timeout(SUPPORTED_TIMEOUT, self.facilitator.fee_payer(&self.config.id)).await;
        let mut kept = self.fee_payer.lock();
        kept.take_if(|(_, answer)| answer.is_err());
        kept.get_or_insert((now_ms, asked.unwrap_or_else(|_| Err(too_slow())))).1.clone()
    }

    async fn check(&self, offered: Offered<'_>) -> Result<(bool, Evidence), Stop> {
        // A facilitator compares the echo with the terms, and may take only the usual signature.
        let mut payment =
            PaymentPayload { accepted: offered.terms.clone(), ..offered.envelope.clone() };
        if let Transfer::Evm(transfer) = offered.transfer {
            payment.payload["signature"] = transfer.to_payload()["signature"].take();
        }
        let request = FacilitatorRequest::new(payment, offered.terms.clone());
        let request = serde_json::to_string(&request).unwrap_or_default();
        let sight = async {
            let Some(chain) = &self.chain else { return Ok(None) };
            let seen = chain.sight(offered.transfer, self.context.clock.wall_ms()).await;
            let seen = seen.map_err(|error| Unavailable::new("chain", error))?;
            seen.map(Some).ok_or_else(|| {
                Stop::rejected(NONCE_USED, "this authorization has been used or cancelled on chain")
            })
        };
        let (seen, verdict) = tokio::join!(sight, self.verdict(&request, offered));
        let (seen, verdict) = (seen?, verdict?);
        let reason = verdict.invalid_reason.as_deref().unwrap_or(Reason::InvalidPayload.as_str());
        let short = !verdict.is_valid && meaning(reason) == Some(Meaning::Short);
        if !(verdict.is_valid || short && offered.signed_by_key) {
            return Err(Stop::rejected(
                usual(reason),
                "the facilitator refused the payment; nothing was charged",
            ));
        }
        Ok((
            short,
            Evidence { request, verified_payer: verdict.payer, seen, own: self.facilitator.is_own },
        ))
    }

    /// Asks `/verify`, and again while the chain's newest block may be older than the payment.
    async fn verdict(
        &self,
        request: &str,
        offered: Offered<'_>,
    ) -> Result<VerifyResponse, Unavailable> {
        loop {
            let is_early =
                self.config.is_awaiting_block(offered.transfer, self.context.clock.wall_ms());
            let verdict = self.facilitator.verify(request).await;
            let reason = match &verdict {
                Ok(verdict) => verdict.invalid_reason.as_deref().filter(|_| !verdict.is_valid),
                Err(outage) => {
                    // The next challenge asks `/supported` again.
                    self.fee_payer.lock().take_if(|_| outage.cause.contains("fee_payer"));
                    None
                }
            };
            if !(is_early && !self.facilitator.is_own && reason.is_some_and(may_be_too_early)) {
                return verdict;
            }
            sleep(AWAIT_BLOCK).await;
        }
    }

    /// None without an RPC. A node that fails knows nothing.
    async fn fate(&self, case: &Case) -> Option<Fate> {
        let (chain, seen) = self.chain.as_ref().zip(case.evidence.seen)?;
        let (named, now_ms) = (case.named.lock().clone(), self.context.clock.wall_ms());
        let fate = chain.fate(&case.transfer, seen, named.as_deref(), now_ms).await;
        Some(fate.unwrap_or_else(|error| {
            tracing::warn!(network = self.config.id, cause = %error, "cannot read the chain");
            Fate::Unconfirmed
        }))
    }

    /// Asks `/settle`, and checks the answer. On a later ask a stranger's refusal proves nothing,
    /// since it may be refusing a payment that it has already sent.
    async fn ask(&self, case: &Case, first: bool) -> Movement {
        let Evidence { request, verified_payer, .. } = &case.evidence;
        let own = case.evidence.own && self.facilitator.is_own;
        let refusal =
            match self.facilitator.settle(request, &case.terms, verified_payer.as_deref()).await {
                Told::Settled { transaction, response } => {
                    return self.confirm_success(case, transaction, response).await;
                }
                Told::NotSent if first => return Movement::NotSent,
                Told::Refused { reason } if first || own => Some(reason),
                Told::Unclear(Some(named)) => {
                    *case.named.lock() = Some(named);
                    None
                }
                _ => None,
            };
        // Someone else may have sent it first.
        match (self.fate(case).await, refusal) {
            (Some(Fate::Unspent) | None, Some(reason)) => {
                Movement::Refused { reason: usual(&reason).into() }
            }
            (fate, _) => fate.map_or(Movement::InDoubt, movement),
        }
    }

    async fn confirm_success(
        &self,
        case: &Case,
        named: String,
        response: Option<String>,
    ) -> Movement {
        *case.named.lock() = Some(named.clone());
        // Our own facilitator has read the chain already.
        let read = async || if self.facilitator.is_own { None } else { self.fate(case).await };
        while let Some(fate) = read().await {
            match fate {
                Fate::Paid { transaction } if transaction.eq_ignore_ascii_case(&named) => break,
                Fate::Unspent | Fate::Unconfirmed => sleep(POLL).await,
                decided => return movement(decided),
            }
        }
        Movement::Settled { tx_hash: Some(named), response }
    }

    async fn look_into(&self, claim: &Claim, case: &Case, wanted: bool) -> Movement {
        let now_ms = self.context.clock.wall_ms();
        // A payment can be on chain only once, so asking again is safe. It stops being useful a
        // while after the payment has expired.
        let worth_asking = match self.fate(case).await {
            Some(Fate::Unspent) => wanted,
            Some(known) => return movement(known),
            None => {
                self.facilitator.is_own
                    || !case.had_expired(
                        claim,
                        now_ms - self.context.config.x402.refund_window_ms.0 as i64,
                    )
            }
        };
        if worth_asking { self.ask(case, false).await } else { Movement::InDoubt }
    }
}

fn movement(fate: Fate) -> Movement {
    match fate {
        Fate::Paid { transaction } => {
            Movement::Settled { tx_hash: Some(transaction), response: None }
        }
        Fate::Dead { reason } => Movement::Refused { reason: reason.into() },
        Fate::Unspent | Fate::Unconfirmed => Movement::InDoubt,
    }
}

fn too_slow() -> Unavailable {
    Unavailable::new("facilitator", "it did not answer in time")
}

#[async_trait]
impl Backend for ChainBackend {
    fn name(&self) -> &'static str {
        "facilitator"
    }

    fn network(&self) -> &str {
        &self.config.id
    }

    async fn terms(
        &self,
        amount: Usd,
        payee: &Wallet,
    ) -> Result<Option<Requirements>, Unavailable> {
        if Family::of_address(&payee.address) != self.config.family {
            return Ok(None);
        }
        let extra = match self.config.domain.clone() {
            Some((name, version)) => vec![("name", name), ("version", version)],
            None => vec![("feePayer", self.fee_payer().await?)],
        };
        Ok(Some(Requirements {
            scheme: x402::EXACT.into(),
            network: self.config.id.clone(),
            amount: amount.micros().to_string(),
            asset: self.config.asset.clone(),
            pay_to: payee.address.clone(),
            max_timeout_seconds: SIGNATURE_LIFE_SECS,
            extra: extra.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        }))
    }

    async fn verify(&self, offered: Offered<'_>) -> Result<Verified, Stop> {
        // The rest of the deadline is for settling.
        let checked = timeout(self.deadline() * 3 / 4, self.check(offered)).await;
        let (short, evidence) = checked.map_err(|_| too_slow())??;
        // The org pays nothing here. It only gets to read the receipt.
        let payer = match offered.caller {
            Some(caller) => Some(caller.org.clone()),
            None if !offered.signed_by_key => None,
            None => {
                self.context
                    .peers
                    .wallets
                    .find_link(FindLinkRequest { address: offered.signer.into() })
                    .await?
                    .org
            }
        };
        Ok(Verified { payer, short, evidence: serde_json::to_string(&evidence).ok() })
    }

    async fn settle(&self, claim: &Claim, spent: Duration) -> Movement {
        let (Some(case), Some(left)) = (Case::of(claim), self.deadline().checked_sub(spent)) else {
            return Movement::NotSent;
        };
        if case.had_expired(claim, self.context.clock.wall_ms()) {
            return Movement::Refused { reason: Reason::Expired.as_str().into() };
        }
        case.conclude(timeout(left, self.ask(&case, true)).await.ok())
    }

    async fn inquire(&self, claim: &Claim, wanted: bool) -> Movement {
        let Some(case) = Case::of(claim) else { return Movement::InDoubt };
        case.conclude(timeout(self.deadline(), self.look_into(claim, &case, wanted)).await.ok())
    }

    async fn check_refund(&self, claim: &Claim, refund: &Refund) -> Result<(), ApiError> {
        let node = self.node.as_ref().ok_or_else(|| {
            ApiError::conflict(format!(
                "{} has no `rpc` in the config, so a refund cannot be verified",
                self.config.id
            ))
        })?;
        let checked =
            timeout(self.deadline(), super::chain_refund::check(node, claim, refund)).await;
        checked.map_err(|_| Unavailable::new("chain", "it did not answer in time"))?
    }

    /// The seller has moved the money already.
    async fn refund(&self, _: &Claim, refund: &Refund) -> Movement {
        Movement::Settled { tx_hash: refund.tx_hash.clone(), response: None }
    }

    fn inquiries_per_second(&self) -> Option<u32> {
        Some(50)
    }

    fn can_void(&self) -> bool {
        false
    }

    async fn confirm(&self, _: &Claim) -> Result<(), Unavailable> {
        Ok(())
    }

    async fn void(&self, _: &Claim) -> Result<(), Unavailable> {
        Err(Unavailable::new("chain", "a transfer cannot be voided"))
    }
}
