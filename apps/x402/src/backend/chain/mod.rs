//! Pays on a chain, through a facilitator. With an RPC, the chain has the last word.

mod evidence;
mod facilitator;
mod finding;
mod reasons;
mod refund;
mod settle;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_chain::{Chain, NONCE_USED};
use farebox_kit::{ApiError, Context, StartError, config::ChainConfig};
use farebox_plane::{FindLinkRequest, Unavailable, Wallet};
use farebox_wire::{
    networks::Family,
    permit2,
    transfer::Transfer,
    x402::{
        self, FacilitatorRequest, PaymentPayload, Reason, Requirements, VerifyResponse, bazaar,
    },
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::{
    evidence::{ChainPayment, Evidence},
    facilitator::Facilitator,
    reasons::{Meaning, may_be_too_early, meaning, usual},
};
use super::{Abilities, Backend, MoneyOutcome};
use crate::claim::{
    Claim,
    credential::Authorization,
    error::FlowError,
    quote::{Destination, bazaar_of},
    refund::Refund,
    request::NewPayment,
};

const AWAIT_BLOCK: Duration = Duration::from_secs(1);
const SUPPORTED_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a facilitator that names no sender is asked again.
const SUPPORTED_RETRY_MS: i64 = 5_000;

pub struct ChainBackend {
    config: ChainConfig,
    facilitator: Facilitator,
    node: Option<Chain>,
    /// The last answer of `/supported` about who sends, and when it was asked.
    sender: Mutex<Option<(i64, Result<String, Unavailable>)>>,
    context: Context,
}

/// A new payment, as the facilitator is asked about it.
#[derive(Clone, Copy)]
struct Offered<'a> {
    new: &'a NewPayment<'a>,
    envelope: &'a PaymentPayload,
    transfer: &'a Transfer,
    terms: &'a Requirements,
    signed_by_key: bool,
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
        let node = Chain::connect(config).await?;
        let (config, context) = (config.clone(), context.clone());
        Ok(Arc::new(Self { config, facilitator, node, sender: Mutex::default(), context }))
    }

    /// The node, if payments are checked against it. On Solana only our own fee payer can send a
    /// payment that names it, so our facilitator already knows all that the chain does.
    fn chain(&self) -> Option<&Chain> {
        let needs_chain = !(self.facilitator.is_own && self.config.family == Family::Solana);
        self.node.as_ref().filter(|_| needs_chain)
    }

    fn deadline(&self) -> Duration {
        self.context.config.x402.chain_deadline()
    }

    /// The facilitator's address that a payment must name: the fee payer on Solana, and on an EVM
    /// chain the one that draws on permits.
    ///
    /// Cached, because a facilitator may name a different one each time, and a payment must echo the
    /// one in its challenge.
    async fn sender(&self) -> Result<String, Unavailable> {
        let (now_ms, known) = (self.context.clock.steady_ms(), self.sender.lock().clone());
        if let Some((_, answer)) =
            known.filter(|(at_ms, answer)| answer.is_ok() || now_ms < at_ms + SUPPORTED_RETRY_MS)
        {
            return answer;
        }
        // While one caller asks again, the others get the last failure at once.
        self.sender.lock().iter_mut().for_each(|(at_ms, _)| *at_ms = now_ms);
        let asked = timeout(SUPPORTED_TIMEOUT, self.facilitator.sender(&self.config)).await;
        let mut kept = self.sender.lock();
        kept.take_if(|(_, answer)| answer.is_err());
        kept.get_or_insert((now_ms, asked.unwrap_or_else(|_| Err(too_slow())))).1.clone()
    }

    async fn check(&self, offered: Offered<'_>) -> Result<(bool, Evidence), FlowError> {
        // A facilitator compares the echo with the terms, and may take only the usual signature.
        let mut payment =
            PaymentPayload { accepted: offered.terms.clone(), ..offered.envelope.clone() };
        match offered.transfer {
            Transfer::Evm(it) => payment.payload["signature"] = it.to_payload()["signature"].take(),
            Transfer::Permit(permit) => payment.payload = permit.to_payload(),
            Transfer::Solana(_) => {}
        }
        // It may also list what a payment describes, and only the seller may describe that.
        let NewPayment { request, quote, .. } = offered.new;
        payment.extensions.shift_remove(bazaar::NAME);
        payment.resource = Some(quote.resource.clone());
        let declared = quote.advert.as_ref().map(|advert| bazaar_of(advert, &request.method));
        payment.extensions.extend(declared.map(|declared| (bazaar::NAME.into(), declared)));
        let request = FacilitatorRequest::new(payment, offered.terms.clone());
        let request = serde_json::to_string(&request).unwrap_or_default();
        let sight = async {
            let Some(chain) = self.chain() else { return Ok(None) };
            let seen = chain.sight(offered.transfer, self.context.clock.wall_ms()).await;
            let seen = seen.map_err(|error| Unavailable::new("chain", error))?;
            seen.map(Some).ok_or_else(|| {
                FlowError::rejected(
                    NONCE_USED,
                    "this authorization has been used or cancelled on chain",
                )
            })
        };
        let (seen, verdict) = tokio::join!(sight, self.verdict(&request, offered));
        let (seen, verdict) = (seen?, verdict?);
        let reason = verdict.invalid_reason.as_deref().unwrap_or(Reason::InvalidPayload.as_str());
        if !verdict.is_valid && reason == permit2::ALLOWANCE_REQUIRED {
            let message = "approve Permit2 for this token, or pay with the eip2612GasSponsoring extension; nothing was charged";
            return Err(FlowError::refused(412, reason, message));
        }
        let short = !verdict.is_valid && meaning(reason) == Some(Meaning::Short);
        if !(verdict.is_valid || short && offered.signed_by_key) {
            return Err(FlowError::rejected(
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
                    let is_another = |word| outage.cause.contains(word);
                    self.sender
                        .lock()
                        .take_if(|_| ["fee_payer", "_facilitator"].into_iter().any(is_another));
                    None
                }
            };
            if !(is_early && !self.facilitator.is_own && reason.is_some_and(may_be_too_early)) {
                return verdict;
            }
            sleep(AWAIT_BLOCK).await;
        }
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

    fn abilities(&self) -> Abilities {
        Abilities {
            schemes: &[x402::EXACT, x402::UPTO],
            min_charge: self.config.min_amount,
            inquiries_per_second: Some(50),
            ..Abilities::default()
        }
    }

    async fn destination(
        &self,
        payee: &Wallet,
        is_maximum: bool,
    ) -> Result<Option<Destination>, Unavailable> {
        if Family::of_address(&payee.address) != self.config.family {
            return Ok(None);
        }
        let extra = match (self.config.domain.clone(), is_maximum) {
            (Some((name, version)), false) => vec![("name", name), ("version", version)],
            (Some((name, version)), true) => vec![
                ("name", name),
                ("version", version),
                ("assetTransferMethod", "permit2".into()),
                (permit2::FACILITATOR_ADDRESS, self.sender().await?),
                (permit2::MIN_AMOUNT, self.config.min_amount.micros().to_string()),
            ],
            (None, false) => vec![("feePayer", self.sender().await?)],
            (None, true) => return Ok(None),
        };
        Ok(Some(Destination {
            asset: self.config.asset.clone(),
            pay_to: payee.address.clone(),
            extra,
        }))
    }

    async fn verify(
        &self,
        payment: &NewPayment<'_>,
        found: &mut Authorization,
    ) -> Result<(), FlowError> {
        let (envelope, terms) = payment.stated()?;
        let transfer = envelope.transfer()?;
        let offered =
            Offered { new: payment, envelope, transfer, terms, signed_by_key: !found.needs_proof };
        // The rest of the deadline is for settling.
        let checked = timeout(self.deadline() * 3 / 4, self.check(offered)).await;
        let (lacks_funds, evidence) = checked.map_err(|_| too_slow())??;
        (found.lacks_funds, found.evidence) = (lacks_funds, serde_json::to_string(&evidence).ok());
        // The org pays nothing here. It only gets to read the receipt.
        found.payer = match &payment.request.principal {
            Some(caller) => Some(caller.org.clone()),
            None if found.needs_proof => None,
            None => {
                let address = found.signer.clone();
                self.context.peers.wallets.find_link(FindLinkRequest { address }).await?.org
            }
        };
        Ok(())
    }

    async fn settle(&self, claim: &Claim, spent: Duration) -> MoneyOutcome {
        let (Some(case), Some(left)) =
            (ChainPayment::of(claim), self.deadline().checked_sub(spent))
        else {
            return MoneyOutcome::NotSent;
        };
        if case.had_expired(claim, self.context.clock.wall_ms()) {
            return MoneyOutcome::Refused { reason: Reason::Expired.as_str().into() };
        }
        case.conclude(timeout(left, self.send(&case)).await.ok())
    }

    async fn inquire(&self, claim: &Claim, wanted: bool) -> MoneyOutcome {
        let Some(case) = ChainPayment::of(claim) else { return MoneyOutcome::InDoubt };
        case.conclude(timeout(self.deadline(), self.look_into(claim, &case, wanted)).await.ok())
    }

    async fn check_finding(&self, claim: &Claim, tx_hash: Option<&str>) -> Result<bool, ApiError> {
        self.check_on_chain(claim, tx_hash).await
    }

    async fn check_refund(&self, claim: &Claim, refund: &Refund) -> Result<(), ApiError> {
        let node = self.node.as_ref().ok_or_else(|| {
            ApiError::conflict(format!(
                "{} has no `rpc` in the config, so a refund cannot be verified",
                self.config.id
            ))
        })?;
        let checked = timeout(self.deadline(), refund::check(node, claim, refund)).await;
        checked.map_err(|_| Unavailable::new("chain", "it did not answer in time"))?
    }

    /// The seller has moved the money already.
    async fn refund(&self, _: &Claim, refund: &Refund) -> MoneyOutcome {
        MoneyOutcome::Settled { tx_hash: refund.tx_hash.clone(), response: None }
    }
}
