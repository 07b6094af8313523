//! The facilitator's three calls, and who may make them.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use farebox_kit::Context;
use farebox_plane::FindLinkRequest;
use farebox_wire::{
    networks::Family,
    permit2,
    transfer::Transfer,
    x402::{self, FacilitatorRequest, Reason, Requirements, SETTLEMENT_PENDING},
};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    network::{Network, Submission},
    verdict::{Refusal, Verdict},
};

/// How many requests are worked on at once for each kind of asker.
const MAX_AT_ONCE: usize = 1024;
const ASK_AGAIN: Duration = Duration::from_millis(100);
const AWAIT_BLOCK: Duration = Duration::from_millis(250);
const ASK_NODE_WITHIN: Duration = Duration::from_secs(1);
const UNKNOWN_PAYEE: &str = "unknown_payee";

pub type Reply = (StatusCode, Value);

#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    /// The rail, or a caller with an API key.
    Trusted,
    Anyone,
}

pub struct Service {
    networks: Vec<Arc<dyn Network>>,
    places: [Semaphore; 2],
    context: Context,
}

impl Service {
    pub fn new(networks: Vec<Arc<dyn Network>>, context: &Context) -> Self {
        Self { networks, places: [MAX_AT_ONCE; 2].map(Semaphore::new), context: context.clone() }
    }

    pub async fn supported(&self) -> Reply {
        let (mut kinds, mut signers, mut extensions) = (Vec::new(), Map::new(), Vec::new());
        let draws = self.networks.iter().map(|it| timeout(ASK_NODE_WITHIN, it.draws_permits()));
        for (network, draws_permits) in self.networks.iter().zip(join_all(draws).await) {
            let config = &network.site().chain.config;
            let mut kind =
                json!({"x402Version": x402::VERSION, "scheme": x402::EXACT, "network": config.id});
            if config.family == Family::Solana {
                kind["extra"] = json!({"feePayer": network.relayer()});
            }
            kinds.push(kind.clone());
            if let Ok(Ok(true)) = draws_permits {
                kind["scheme"] = x402::UPTO.into();
                kind["extra"] = json!({permit2::FACILITATOR_ADDRESS: network.relayer()});
                kinds.push(kind);
                extensions = vec![x402::sponsoring::NAME];
            }
            signers.insert(config.id.clone(), json!([network.relayer()]));
        }
        (StatusCode::OK, json!({"kinds": kinds, "extensions": extensions, "signers": signers}))
    }

    pub async fn verify(&self, asker: Asker, body: &[u8]) -> Reply {
        let verify = |network: Arc<dyn Network>, order: Submission| async move {
            if network.site().payment(order.transfer.settlement_id()).await?.is_some() {
                return Err(Refusal::duplicate());
            }
            if matches!(&order.transfer, Transfer::Permit(it) if it.drawn != it.permit.permitted.amount)
            {
                return Err(Refusal::invalid("permit2_amount_mismatch"));
            }
            let deadline = self.context.config.x402.chain_deadline();
            let verified = timeout(deadline, verify_in_time(network.as_ref(), &order)).await;
            verified
                .map_err(|_| Refusal::Unavailable("the node is too slow".into()))?
                .map(|()| String::new())
        };
        let (status, mut answer, verdict) = self.run(asker, body, "invalidMessage", verify).await;
        answer["isValid"] = verdict.is_ok().into();
        match verdict {
            Ok(_) => {}
            Err(Refusal::Invalid { reason, .. }) => answer["invalidReason"] = reason.into(),
            Err(Refusal::Unavailable(_)) => {
                answer["invalidReason"] = "unexpected_verify_error".into()
            }
        }
        answer
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, _| name != "network" && name != "amount"));
        (status, answer)
    }

    pub async fn settle(&self, asker: Asker, body: &[u8]) -> Reply {
        let settle = |network: Arc<dyn Network>, order: Submission| async move {
            let (id, deadline) =
                (order.transfer.settlement_id(), self.context.config.x402.chain_deadline());
            if let Ok(verdict) = timeout(deadline, decide(&network, order)).await {
                return verdict;
            }
            let sent = network.site().payment(id).await?.map(|payment| payment.transaction);
            Err(Refusal::Invalid {
                reason: SETTLEMENT_PENDING.into(),
                transaction: sent.unwrap_or_default(),
            })
        };
        let (status, mut answer, verdict) = self.run(asker, body, "errorMessage", settle).await;
        let (reason, transaction) = match verdict {
            Ok(transaction) => (None, transaction),
            Err(Refusal::Invalid { reason, transaction }) => (Some(reason), transaction),
            Err(Refusal::Unavailable(_)) => (Some("unexpected_settle_error".into()), String::new()),
        };
        (answer["success"], answer["transaction"]) = (reason.is_none().into(), transaction.into());
        if let Some(reason) = reason {
            answer["errorReason"] = reason.into();
        }
        (status, answer)
    }

    /// Reads and admits a request, and does `work` for it. Gives what both answers share.
    async fn run<F: Future<Output = Verdict>>(
        &self,
        asker: Asker,
        body: &[u8],
        message_field: &str,
        work: impl FnOnce(Arc<dyn Network>, Submission) -> F,
    ) -> (StatusCode, Value, Verdict) {
        let read = FacilitatorRequest::from_json(body)
            .and_then(|request| Ok((Transfer::read(&request.payment_payload)?, request)));
        let (transfer, request) = match read {
            Ok(read) => read,
            Err(malformed) => {
                let answer = json!({"network": "", message_field: malformed.detail});
                return (StatusCode::BAD_REQUEST, answer, Err(malformed.reason.into()));
            }
        };
        let mut answer = json!({"network": request.payment_requirements.network});
        if let Some(payer) =
            transfer.as_ref().map(Transfer::payer).filter(|payer| !payer.is_empty())
        {
            answer["payer"] = payer.into();
        }
        let is_permit = matches!(transfer, Some(Transfer::Permit(_)));
        let drawn = is_permit.then(|| request.payment_requirements.amount.clone());
        let verdict = async {
            let place = self.places[asker as usize].try_acquire();
            let _place =
                place.map_err(|_| Refusal::Unavailable("too many requests at once".into()))?;
            let (network, order) = self.admit(asker, request, transfer).await?;
            work(network, order).await
        }
        .await;
        if let Some(amount) = drawn.filter(|_| verdict.is_ok()) {
            answer["amount"] = amount.into();
        }
        let status = match &verdict {
            Err(Refusal::Invalid { reason, .. }) if reason == UNKNOWN_PAYEE => {
                answer[message_field] =
                    "send an API key, or add the payee's address as a wallet here".into();
                StatusCode::FORBIDDEN
            }
            Err(Refusal::Unavailable(cause)) => {
                tracing::warn!(cause, "the facilitator cannot answer");
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::OK,
        };
        (status, answer, verdict)
    }

    async fn admit(
        &self,
        asker: Asker,
        request: FacilitatorRequest,
        transfer: Option<Transfer>,
    ) -> Result<(Arc<dyn Network>, Submission), Refusal> {
        let (terms, echo) = (request.payment_requirements, request.payment_payload.accepted);
        if ![x402::EXACT, x402::UPTO].contains(&&*terms.scheme) || echo.scheme != terms.scheme {
            return Err(Refusal::invalid("unsupported_scheme"));
        }
        let network = self
            .networks
            .iter()
            .find(|network| network.site().id() == terms.network && echo.network == terms.network);
        let (network, transfer) = network.zip(transfer).ok_or(Reason::InvalidNetwork)?;
        let known = network.site().payment(transfer.settlement_id()).await?.is_some();
        if !is_configured(network.as_ref(), &terms, known) {
            return Err(Reason::InvalidRequirements.into());
        }
        let transfer = transfer.drawing(&terms)?;
        transfer.check_terms(&terms)?;
        let rules = &self.context.config.facilitator;
        let least = if asker == Asker::Anyone { rules.min_amount.micros().max(1) } else { 1 };
        // Drawing nothing on a permit sends nothing.
        let too_low = u64::from(terms.scheme == x402::UPTO)..least;
        if terms.amount.parse().is_ok_and(|amount| too_low.contains(&amount)) {
            return Err(Refusal::invalid("amount_too_low"));
        }
        if asker == Asker::Anyone && !rules.open {
            let address =
                network.site().chain.config.family.address(&terms.pay_to).unwrap_or_default();
            if !self.context.peers.wallets.find_payee(FindLinkRequest { address }).await?.known {
                return Err(Refusal::invalid(UNKNOWN_PAYEE));
            }
        }
        Ok((network.clone(), Submission { transfer, terms }))
    }
}

fn is_awaiting_block(network: &dyn Network, order: &Submission) -> bool {
    let site = network.site();
    site.chain.config.is_awaiting_block(&order.transfer, site.context.clock.wall_ms())
}

/// Verifies an order. One that is valid from just now has to wait for a block that is newer.
async fn verify_in_time(network: &dyn Network, order: &Submission) -> Result<(), Refusal> {
    loop {
        let may_wait = is_awaiting_block(network, order);
        let verdict = match network.site().check_time(&order.transfer) {
            Ok(()) => network.verify(order).await,
            refused => refused,
        };
        match verdict {
            Err(Refusal::Invalid { reason, .. })
                if may_wait && reason == Reason::NotYetValid.as_str() =>
            {
                sleep(AWAIT_BLOCK).await
            }
            verdict => return verdict,
        }
    }
}

/// Sends an order, or waits for whichever replica has sent it.
async fn decide(network: &Arc<dyn Network>, order: Submission) -> Verdict {
    let (id, digest) = (order.transfer.settlement_id(), order.transfer.digest());
    if is_awaiting_block(network.as_ref(), &order) {
        // Only the wait matters. It may have been sent already, so the verdict is left to the loop.
        let _ = verify_in_time(network.as_ref(), &order).await;
    }
    loop {
        let verdict = match network.site().payment(id).await? {
            Some(known) => known.verdict(digest).unwrap_or(Err(Refusal::pending())),
            None => network.clone().settle(order.clone()).await,
        };
        match verdict {
            Err(Refusal::Invalid { reason, .. }) if reason == SETTLEMENT_PENDING => {
                sleep(ASK_AGAIN).await
            }
            verdict => return verdict,
        }
    }
}

/// Whether `terms` name this network's asset, with its domain or our relayer. A `known` payment
/// may name a relayer that we used to have.
fn is_configured(network: &dyn Network, terms: &Requirements, known: bool) -> bool {
    let config = &network.site().chain.config;
    let extra = |key: &str, value: &str| terms.extra.get(key).is_some_and(|given| given == value);
    config.family.address(&terms.asset).is_ok_and(|asset| asset == config.asset)
        && match &config.domain {
            Some(_) if terms.scheme == x402::UPTO => {
                let named = terms.extra.get(permit2::FACILITATOR_ADDRESS).and_then(Value::as_str);
                known || named.is_some_and(|named| named.eq_ignore_ascii_case(&network.relayer()))
            }
            Some((name, version)) => extra("name", name) && extra("version", version),
            None => known || extra("feePayer", &network.relayer()),
        }
}
