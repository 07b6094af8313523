//! `POST /ai/{model}`: the last call's debt is collected, and then this one is served on credit.

mod answer;
mod events;
mod fields;
mod prompt;
mod stream;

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

use self::{answer::Running, prompt::Prompt};
use crate::{
    Meter, MeteredRequest, Refused,
    api::Debt,
    bills::{Due, Payment, Record},
    call::{Call, Exposure, Prices, State, Usage},
    recover::GRACE_MS,
    store::Begun,
};

/// What an OpenAI client appends to its base URL.
const COMPLETIONS: &str = "/chat/completions";
/// How long an unpaid debt counts against the caps that payers share.
const NEWCOMER_MS: i64 = DAY_MS;

pub async fn serve(meter: Arc<Meter>, mut order: MeteredRequest) {
    if let Err(refused) = run(&meter, &mut order).await {
        order.answer(refused);
    }
}

async fn run(meter: &Meter, order: &mut MeteredRequest) -> Result<(), Refused> {
    let account = order.account()?;
    let mut prompt = Prompt::read(order.purchase.body())?;
    // With `/ai` as a client's base URL, the body names the model.
    let name = format!("/{}", order.name);
    let name = name
        .trim_end_matches(COMPLETIONS)
        .strip_prefix('/')
        .map_or_else(|| prompt.model(), str::to_owned);
    let model = meter.find("model", &name).await?;
    let most = prompt.bound(&model)?;
    let key = call_key(&account, order);
    // The rail may have kept the answer of a call that came with a payment.
    if let Some(key) = &key
        && let Some(earlier) = meter.store.admitted_by(key).await?
        && (earlier.paying_key.is_none() || earlier.state == State::Running)
    {
        return Err(repeated(&earlier));
    }
    let payment = meter.collect_debt(&account, order).await?;
    let replay = payment.as_ref().and_then(|payment| payment.replay.as_ref());
    let replayed =
        |replay: &Replay| Refused(turned_away(Ok(Admission::Replay(replay.clone()))).into());
    if let Some(replay) = replay.filter(|replay| replay.answer.is_some()) {
        return Err(replayed(replay));
    }
    let (admitted_by, paying_key) = match &payment {
        Some(payment) => (Some(payment.settlement.clone()), key),
        None => (key, None),
    };
    let call = Call { admitted_by, paying_key, ..meter.new_call(account, &model, most) };
    let (caps, most) = (meter.context.config.clone(), call.exposure);
    let admit = Box::new(move |exposure: Exposure| exposure.admit(most, &caps.metering));
    let refusal = match meter.store.begin(call.clone(), call.created_ms - NEWCOMER_MS, admit).await
    {
        Ok(Begun::Call) => {
            Running { meter, call, prompt, payment }.answer(&model, order).await;
            return Ok(());
        }
        Ok(Begun::Refused(error)) => error,
        Ok(Begun::Earlier(earlier)) => {
            return Err(replay
                .filter(|_| earlier.state != State::Running)
                .map_or_else(|| repeated(&earlier), replayed));
        }
        Err(error) => error.into(),
    };
    Err(Refused(marked(payment.as_ref(), refusal.into_response()).into()))
}

/// `POST /v1/metering/debts/payment`: pays the oldest debt, and makes no call.
pub async fn pay_debt(meter: Arc<Meter>, mut order: MeteredRequest) {
    let answer = async {
        let account = order.account()?;
        let payment = meter.collect_debt(&account, &order).await?;
        let mut answer = json!({"more": meter.store.oldest_debt(&account).await?.is_some()});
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
fn marked(payment: Option<&Payment>, response: Response) -> Response {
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
    ) -> Result<Option<Payment>, Refused> {
        let due = async || {
            let debt = self.store.oldest_debt(account).await?;
            Ok(debt.map(|call| Due {
                amount: call.cost(),
                listing: call.listing,
                record: Record::Debt { call: call.id },
            }))
        };
        self.collect(account, order, due).await
    }

    fn new_call(&self, account: String, model: &Metered, most: Usage) -> Call {
        let prices = Prices {
            input: Usd::from_micros(model.input_per_million_micros),
            output: Usd::from_micros(model.output_per_million_micros),
        };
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
            exposure: prices.cost(most),
            admitted_by: None,
            paying_key: None,
            settlement: None,
            run: self.context.host_run.clone(),
            deadline_ms: clock.steady_ms() + limit_ms as i64 + GRACE_MS,
            created_ms: clock.wall_ms(),
        }
    }
}
