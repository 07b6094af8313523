//! `POST /v1/iam/signups`: a stranger creates an org, if the operator allows that.

use std::sync::Arc;

use axum::http::{Method, StatusCode};
use farebox_kit::{
    ApiError, Context, Principal,
    config::Signup,
    limits::{Limit, Limits},
    operation::{Access, Operation},
    rate::RateMeter,
    text,
};

use crate::{Directory, MAX_NAME_BYTES, keys::Issued, orgs::OrgInput};

const HOUR_MS: i64 = 60 * 60 * 1000;

pub fn operation() -> Operation<Directory> {
    Operation::new(Method::POST, "/v1/iam/signups", sign_up)
        .command("iam signups create", "Create an org of your own, while sign-up is open")
        .fails(403, "The operator has not opened sign-up.")
        .fails(429, "There have been too many sign-ups, from this address or in all.")
        .access(Access::Public)
}

/// Who may sign up, and how often.
pub struct Door {
    is_open: bool,
    limits: Arc<Limits>,
    per_address: Hourly,
    in_all: Hourly,
}

struct Hourly {
    limit: Limit,
    meter: RateMeter,
}

impl Hourly {
    fn cost_ms(&self) -> i64 {
        (HOUR_MS / self.limit.max as i64).max(1)
    }

    /// A refusal is not counted, so that retries do not keep a caller out for longer.
    fn admit(&self, caller: &str, now_ms: i64) -> Result<(), ApiError> {
        let over_ms = self.meter.add(caller, self.cost_ms(), now_ms) + self.cost_ms() - HOUR_MS;
        if over_ms <= 0 {
            return Ok(());
        }
        self.meter.add(caller, -self.cost_ms(), now_ms);
        self.limit.report();
        let minutes = (over_ms as u64).div_ceil(60_000);
        let message = format!("there have been too many sign-ups; try again in {minutes} min");
        let mut refusal = ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_signups", message);
        refusal.retry_after_secs = Some((over_ms as u32).div_ceil(1000));
        Err(refusal)
    }
}

impl Door {
    pub fn new(context: &Context) -> Self {
        let limits = &context.config.limits;
        let hourly = |name, max| Hourly { limit: Limit { name, max }, meter: RateMeter::default() };
        Self {
            is_open: context.config.signup == Signup::Open,
            limits: context.limits.clone(),
            per_address: hourly(
                "limits.max_signups_per_hour_per_address",
                limits.max_signups_per_hour_per_address.get(),
            ),
            in_all: hourly("limits.max_signups_per_hour", limits.max_signups_per_hour.get()),
        }
    }
}

async fn sign_up(
    app: Arc<Directory>,
    caller: Principal,
    input: OrgInput,
) -> Result<Issued, ApiError> {
    let (door, now_ms) = (&app.door, app.clock.steady_ms());
    if !door.is_open {
        return Err(ApiError::forbidden("sign-up is closed here; ask the operator for an API key"));
    }
    let name = text::line("name", &input.name, MAX_NAME_BYTES)?;
    if let Some(address) = door.limits.address(caller.client()) {
        door.per_address.admit(address, now_ms)?;
    }
    door.in_all.admit("", now_ms)?;
    app.add_org(name, None).await
}
