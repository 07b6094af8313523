//! Calls to models, below `/ai`. A caller with an account is served on credit if the model lends. Any
//! other signs for the most that the call can cost, and is charged what it used.

mod answer;
mod api;
mod billing;
pub mod credit;
mod errors;
mod events;
mod fields;
mod list;
mod prompt;
mod stream;
mod tally;

use std::sync::Arc;

use axum::{extract::Request, middleware, response::IntoResponse, routing::MethodRouter};
use farebox_kit::{ApiError, Paid, identity, outbound};
use farebox_plane::Metered;
use tokio::sync::oneshot;

pub use self::api::Api;
use self::{answer::Running, billing::Billing, prompt::Prompt};
use crate::{
    Buyer, Meter, MeteredRequest,
    call::{Prices, Usage},
};

/// What Anthropic's clients put between their base URL and a path.
const VERSION: &str = "/v1";
/// What an upstream's template and its instructions for tools can add to a prompt.
const TEMPLATE_TOKENS: u32 = 1024;

pub fn routes(meter: &Arc<Meter>) -> MethodRouter {
    let listing = meter.clone();
    crate::route(meter, serve)
        .get(async move |request: Request| list::models(&listing, request.into_parts().0).await)
        .layer(middleware::from_fn(errors::reshape))
}

async fn serve(meter: Arc<Meter>, mut order: MeteredRequest) {
    let (model, prompt, most) = match read(&meter, &order).await {
        Ok(read) => read,
        Err(error) => return order.answer(error),
    };
    // For a model that is closed, the rail serves only those who have paid already.
    if !(model.lends && order.account().is_ok()) || model.is_closed {
        return sell(meter, order, model, prompt, most).await;
    }
    match credit::admit(&meter, &order, &model, most).await {
        Ok(billing) => {
            let (usage, buyer) = (Usage::estimate(0, 0), order.buyer);
            let running = Running { meter: &meter, model: &model, prompt, billing, usage, buyer };
            running.answer(&order.purchase.head().headers).await
        }
        Err(refused) => order.answer(refused),
    }
}

/// The model that a request is for, the request to forward, and the most that it can use.
async fn read(meter: &Meter, order: &MeteredRequest) -> Result<(Metered, Prompt, Usage), ApiError> {
    if order.purchase.head().headers.contains_key(identity::BAD_KEY) {
        return Err(identity::bad_key());
    }
    let path = format!("/{}", order.name);
    let (base, api) = Api::split(&path);
    let mut prompt = Prompt::read(api, order.purchase.body())?;
    // With `/ai` as a client's base URL, the body names the model.
    let find = async |base: &str| {
        meter
            .find("model", &base.strip_prefix('/').map_or_else(|| prompt.model(), str::to_owned))
            .await
    };
    let model = match base.strip_suffix(VERSION) {
        Some("") => find("").await?,
        // A model's own name may end that way.
        Some(shorter) => match find(base).await {
            Ok(model) => model,
            Err(_) => find(shorter).await?,
        },
        None => find(base).await?,
    };
    let most = prompt.bound(&model)?;
    Ok((model, prompt, most))
}

/// Serves a call out of a maximum.
async fn sell(
    meter: Arc<Meter>,
    order: MeteredRequest,
    model: Metered,
    prompt: Prompt,
    most: Usage,
) {
    let MeteredRequest { purchase, mut buyer, .. } = order;
    let max = Prices::of(&model)
        .most(Usage { input_tokens: most.input_tokens + TEMPLATE_TOKENS, ..most });
    let (settle, listing) = (meter.settle.clone(), model.listing.clone());
    let handler = async move |request: Request| {
        let ((mut head, _), (sender, answer)) = (request.into_parts(), oneshot::channel());
        let (billing, tasks) =
            (Billing::Maximum(head.extensions.remove::<Paid>()), meter.context.tasks.clone());
        // It goes on after the head has been sent.
        tasks.spawn(async move {
            let (usage, buyer) = (Usage::default(), Buyer(Some(sender)));
            Running { meter: &meter, model: &model, prompt, billing, usage, buyer }
                .answer(&head.headers)
                .await
        });
        answer.await.unwrap_or_else(|_| outbound::failed().into_response())
    };
    buyer.answer(settle.serve(&listing, purchase.costing_at_most(max), handler).await);
}
