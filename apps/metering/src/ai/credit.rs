//! Rolling settlement: the last call's debt is collected, and then this one is served on credit.

use std::sync::Arc;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use farebox_kit::{
    ApiError,
    clock::DAY_MS,
    ids,
    settle::{Admission, turned_away},
};
use farebox_plane::{Metered, rail::Replay};
use farebox_wire::{B256, Usd};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{answer, billing::Billing};
use crate::{
    Meter, MeteredRequest, Refused,
    api::Debt,
    bills::{Due, Payment, Record},
    call::{Call, Exposure, Prices, State, Usage},
    debts,
    recover::GRACE_MS,
    store::Begun,
};

/// How long an unpaid debt counts against the caps that payers share.
const NEWCOMER_MS: i64 = DAY_MS;

/// Collects what is due, and puts a call that can use `most` on record as running.
pub async fn admit(
    meter: &Meter,
    order: &MeteredRequest,
    model: &Metered,
    most: Usage,
) -> Result<Billing, Refused> {
    let account = order.account()?;
    let key = call_key(&account, order);
    // The rail may have kept the answer of a call that came with a payment.
    if let Some(key) = &key
        && let Some(earlier) = meter.store.admitted_by(key).await?
        && (earlier.paying_key.is_none() || earlier.state == State::Running)
    {
        return Err(repeated(&earlier));
    }
    let mut takes_any = false;
    loop {
        let payment = meter.collect_debt(&account, order, takes_any).await?;
        let replay = payment.as_ref().and_then(|payment| payment.replay.as_ref());
        let replayed =
            |replay: &Replay| Refused(turned_away(Ok(Admission::Replay(replay.clone()))).into());
        if let Some(replay) = replay.filter(|replay| replay.answer.is_some()) {
            return Err(replayed(replay));
        }
        let (admitted_by, paying_key) = match &payment {
            Some(payment) => (Some(payment.settlement.clone()), key.clone()),
            None => (key.clone(), None),
        };
        let call = Call { admitted_by, paying_key, ..meter.new_call(account.clone(), model, most) };
        let (caps, most) = (meter.context.config.clone(), call.exposure);
        let admit = Box::new(move |exposure: Exposure| exposure.admit(most, &caps.metering));
        let refusal =
            match meter.store.begin(call.clone(), call.created_ms - NEWCOMER_MS, admit).await {
                Ok(Begun::Call) => return Ok(Billing::Credit(call.into(), payment)),
                // Small debts wait only while they keep no call out.
                Ok(Begun::Refused(error))
                    if error.body.error.ends_with("_cap") && payment.is_none() && !takes_any =>
                {
                    takes_any = true;
                    continue;
                }
                Ok(Begun::Refused(error)) => error,
                Ok(Begun::Earlier(earlier)) => {
                    return Err(replay
                        .filter(|_| earlier.state != State::Running)
                        .map_or_else(|| repeated(&earlier), replayed));
                }
                Err(error) => error.into(),
            };
        return Err(Refused(marked(payment.as_ref(), refusal.into_response()).into()));
    }
}

/// `POST /v1/metering/debts/payment`: pays the oldest debt, however small, and makes no call.
pub async fn pay_debt(meter: Arc<Meter>, mut order: MeteredRequest) {
    let answer = async {
        let account = order.account()?;
        let payment = meter.collect_debt(&account, &order, true).await?;
        let mut answer = json!({"more": !meter.store.debts(&account).await?.is_empty()});
        if let Some(payment) = &payment {
            answer["paid"] =
                json!(meter.store.cleared_by(&payment.settlement).await?.map(Debt::from));
        }
        Ok::<_, Refused>(marked(payment.as_ref(), Json(answer).into_response()))
    };
    let answer = answer.await;
    order.answer(answer);
}

/// An answer carries the receipt for the debt, whatever became of the new call.
pub fn marked(payment: Option<&Payment>, response: Response) -> Response {
    match payment {
        Some(payment) => payment.mark(response),
        None => response,
    }
}

/// An idempotency key starts one call at most. The rail cannot see to that, since it knows only
/// of requests that paid a debt.
fn call_key(account: &str, order: &MeteredRequest) -> Option<String> {
    let key = order.purchase.head().headers.get("idempotency-key")?;
    Some(format!("{account} {}", B256::new(Sha256::digest(key).into())))
}

/// The answer to a request that has started a call already.
fn repeated(earlier: &Call) -> Refused {
    let mut error = ApiError::new(
        StatusCode::CONFLICT,
        "answer_lost",
        "this request has been served once, and its answer was not kept",
    );
    if earlier.state == State::Running {
        error = ApiError::new(
            StatusCode::CONFLICT,
            "payment_in_flight",
            "this request is still being served",
        );
        error.retry_after_secs = Some(1);
    }
    Refused(([(answer::CALL, &*earlier.id)], error).into_response().into())
}

impl Meter {
    async fn collect_debt(
        &self,
        account: &str,
        order: &MeteredRequest,
        takes_any: bool,
    ) -> Result<Option<Payment>, Refused> {
        self.collect(account, order, || self.next_due(account, takes_any)).await
    }

    /// Small debts are joined before they are asked for, so that every payment for them is the same.
    async fn next_due(&self, account: &str, takes_any: bool) -> Result<Option<Due>, Refused> {
        let floors = self.context.config.networks.iter().map(|chain| chain.min_amount);
        let floor = floors.max().unwrap_or(Usd::ZERO);
        loop {
            let owed = self.store.debts(account).await?;
            let calls = debts::next(&owed, floor, takes_any);
            let Some(first) = calls.first() else { return Ok(None) };
            let with_others = first.paid_with.is_some();
            if with_others || first.cost() >= floor {
                let record = Record::Debt { call: first.id.clone(), with_others };
                return Ok(Some(Due {
                    amount: debts::total(&calls),
                    listing: first.listing.clone(),
                    record,
                }));
            }
            self.store.join(calls.iter().map(|call| call.id.clone()).collect()).await?;
        }
    }

    fn new_call(&self, account: String, model: &Metered, most: Usage) -> Call {
        let prices = Prices::of(model);
        let (clock, limit_ms) =
            (&self.context.clock, self.context.config.metering.call_timeout_ms.0);
        Call {
            id: ids::new_id("call"),
            account,
            listing: model.listing.clone(),
            model: model.name.clone(),
            state: State::Running,
            prices,
            usage: Usage::estimate(0, 0),
            exposure: prices.most(most),
            admitted_by: None,
            paying_key: None,
            settlement: None,
            paid_with: None,
            run: self.context.host_run.clone(),
            deadline_ms: clock.steady_ms() + limit_ms as i64 + GRACE_MS,
            created_ms: clock.wall_ms(),
        }
    }
}
