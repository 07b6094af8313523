//! From a request to its outcome.
//!
//! ```text
//! no payment:        price ─ payee ─ 402 with terms
//! a known payment:   resume its claim
//! on the ledger:     price ─ payee ─ verify ─ [claim, debit, lease] ─ serve ─ [delivered, credit]
//! on a chain, card:  price ─ payee ─ verify ─ [claim] ─ move money ─ [settled, lease] ─ serve ─ [delivered]
//! ```
//!
//! Each bracket is one transaction. A listing that serves first takes its lease at the claim, and moves
//! the money in `serve_first.rs`. So does a payment for a maximum, whose charge is in `maximum.rs`.

use std::time::Instant;

use farebox_kit::{Principal, identity};
use farebox_plane::{
    ResolveRequest, listing_path,
    rail::{Caller, Challenge, Free, Outcome, SettleRequest, Stage},
};
use tokio_util::sync::CancellationToken;

use super::{Flow, MAX_RACES, measure};
use crate::{
    claim::{
        Claim,
        credential::{Carrier, Reading},
        error::{FlowError, Invalid},
        quote::Quote,
        request::{PaymentRequest, PresentedPayment},
        state::ClaimStatus,
    },
    dialect::{Dialect, tls_required},
};

impl Flow {
    async fn run(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
    ) -> Result<Outcome, FlowError> {
        match (request.stage, self.known_claim(payment).await?) {
            // These are rare. Boxed to keep the common path's future small.
            (Stage::Collect, claim) => Box::pin(self.collect(request, claim)).await,
            (_, Some(claim)) => Box::pin(self.resume(request, payment, claim)).await,
            (_, None) => match self.quote(request).await? {
                Some(quote) => self.sell(request, payment, quote).await,
                None => Ok(Outcome::Free(Free {})),
            },
        }
    }

    async fn sell(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        quote: Quote,
    ) -> Result<Outcome, FlowError> {
        let mut verified = self.verify(request, payment, &quote).await?;
        if (quote.honours_passes || verified.only_identifies)
            && let Some(outcome) =
                Box::pin(self.serve_by_pass(request, &quote, &mut verified)).await?
        {
            return Ok(outcome);
        }
        if let Some(outcome) =
            self.serve_from_earlier(request, payment, &mut verified.claim).await?
        {
            return Ok(outcome);
        }
        self.check_parties(request, &quote, &verified.claim).await?;
        if verified.claim.bill.is_some() {
            Box::pin(self.check_bill(&verified.claim)).await?;
        }
        let serves_first =
            quote.serve_first && verified.can_serve_first && request.stage == Stage::MayCollect;
        if quote.is_maximum && !serves_first {
            let message = "this service cannot state a charge: it must settle with the stage `mayCollect`, and report its delivery";
            return Err(FlowError::refused(501, "cannot_state_charge", message));
        }
        self.check_funds(request, &verified, serves_first).await?;
        let claim = if serves_first {
            Box::pin(self.serve_before_settling(request, verified.claim)).await?
        } else {
            self.charge(request, verified.claim).await?
        };
        Ok(self.grant(request, &claim))
    }

    /// Answers a call that has no payment. Whatever goes wrong ends in a refusal, never in "free".
    pub(super) async fn answer_unpaid(&self, caller: Caller, mut call: SettleRequest) -> Outcome {
        let carrier = self.carrier(&mut call);
        let (dialect, arrived_ms) =
            (self.ways.dialects.of(&carrier), self.context.clock.steady_ms());
        let outcome = async {
            let request =
                self.describe(self.principal(caller).await?, call, carrier, arrived_ms)?;
            self.challenge(&request, None).await
        };
        outcome.await.unwrap_or_else(|error| refusal(dialect, error))
    }

    /// The same for a call that has one.
    pub(super) async fn answer(
        &self,
        caller: Caller,
        mut call: SettleRequest,
        caller_gone: CancellationToken,
    ) -> Outcome {
        let carrier = self.carrier(&mut call);
        let Some((text, dialect)) = call.payment.take().zip(self.ways.dialects.detect(&carrier))
        else {
            return Box::pin(self.answer_unpaid(caller, call)).await;
        };
        let (mut backend, arrived) = (None, Instant::now());
        let outcome = async {
            let arrived_ms = self.context.clock.steady_ms();
            // The handler of a payment that is being collected has run, so no limit turns it away.
            let is_limited = call.stage() != Stage::Collect;
            if is_limited {
                self.limits.check_client(&call.client, arrived_ms)?;
            }
            let reading = self.ways.read(&carrier, &text);
            if let Ok(Reading { credential: Ok(credential), .. }) = &reading {
                backend = self.ways.backend(credential.network()).ok();
            }
            let place = || self.limits.take_place(backend, &call.client);
            let _place = is_limited.then(place).transpose()?;
            let key = call.idempotency_key.take();
            let mut request =
                self.describe(self.principal(caller).await?, call, carrier, arrived_ms)?;
            request.caller_gone = Some(caller_gone);
            request.present(text, reading?, key.as_deref())?;
            let decided = Box::pin(self.run_until_decided(&request)).await;
            match dialect.habits().is_ambient {
                true => Ok(Box::pin(self.answer_browser(&request, decided)).await),
                false => decided,
            }
        };
        let outcome = outcome.await.unwrap_or_else(|error| refusal(dialect, error));
        let backend = backend.map_or("none", |backend| backend.name());
        measure::payment(backend, &outcome, arrived.elapsed().as_secs_f64());
        outcome
    }

    fn carrier(&self, call: &mut SettleRequest) -> Carrier {
        let header = std::mem::take(&mut call.payment_header);
        self.ways.dialects.carrier(call.dialect(), header, call.payment.as_deref())
    }

    /// The request of a call on the plane, without its payment.
    fn describe(
        &self,
        principal: Option<Principal>,
        mut call: SettleRequest,
        carrier: Carrier,
        arrived_ms: i64,
    ) -> Result<PaymentRequest, FlowError> {
        if call.method.is_empty() {
            call.method = "GET".into();
        }
        if call.url.is_empty() {
            call.url = self.context.public_url.clone() + &listing_path(&call.resource);
        }
        let request = PaymentRequest::new(call, carrier, principal, arrived_ms)?;
        let needs_tls = self.ways.dialects.of(&request.carrier).habits().needs_tls;
        if needs_tls && !request.is_secure() { Err(tls_required()) } else { Ok(request) }
    }

    async fn principal(&self, caller: Caller) -> Result<Option<Principal>, FlowError> {
        let api_key = match caller {
            Caller::Anonymous => return Ok(None),
            Caller::Known(principal) => return Ok(Some(principal)),
            Caller::Key(api_key) => api_key,
        };
        let resolved = self.context.peers.iam.resolve(ResolveRequest { api_key }).await?;
        match resolved.wallet {
            // A signed-in wallet has no org, and pays as anyone does.
            Some(_) => Ok(None),
            None => Ok(Some(resolved.principal.ok_or_else(identity::bad_key)?)),
        }
    }

    async fn run_until_decided(&self, request: &PaymentRequest) -> Result<Outcome, FlowError> {
        let Some(payment) = &request.payment else { return self.challenge(request, None).await };
        for _ in 0..MAX_RACES {
            let invalid = match self.run(request, payment).await {
                Err(FlowError::Raced) => continue,
                Err(FlowError::Invalid(invalid)) => invalid,
                decided => return decided,
            };
            // A duplicate of this payment may have been claimed meanwhile, and have spent the funds
            // that this one found missing. A challenge would make the client pay a second time.
            if !Box::pin(self.has_live_duplicate(payment)).await? {
                self.limits.count_bad(&request.client, self.context.clock.steady_ms())?;
                return Box::pin(self.challenge(request, Some(invalid))).await;
            }
        }
        Err(FlowError::Raced)
    }

    pub(super) async fn challenge(
        &self,
        request: &PaymentRequest,
        invalid: Option<Invalid>,
    ) -> Result<Outcome, FlowError> {
        let Some(quote) = self.quote(request).await? else { return Ok(Outcome::Free(Free {})) };
        let key_pays = request.principal.is_some()
            && request.payment.is_none()
            && Box::pin(self.ways.needs_no_credential(request, &quote)).await?;
        let challenge = self.ways.dialects.challenge(request, &quote, invalid).await?;
        Ok(Outcome::Challenge(Challenge { key_pays, ..challenge }))
    }

    async fn known_claim(&self, payment: &PresentedPayment) -> Result<Option<Claim>, FlowError> {
        match payment.identity() {
            Ok(identity) => Ok(self.store.get(identity.id).await?),
            Err(_) => Ok(None),
        }
    }

    async fn has_live_duplicate(&self, payment: &PresentedPayment) -> Result<bool, FlowError> {
        let Some(claim) = self.known_claim(payment).await? else { return Ok(false) };
        Ok(claim.credential == payment.identity()?.digest
            && self.status(&self.paying_claim(claim).await?) != ClaimStatus::Void)
    }
}

fn refusal(dialect: &dyn Dialect, error: FlowError) -> Outcome {
    let mut refusal = error.into_refusal();
    let reworded = || dialect.reword(refusal.status as u16, &refusal.reason);
    refusal.rendering = refusal.rendering.take().or_else(reworded);
    Outcome::Refusal(refusal)
}
