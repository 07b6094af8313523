//! Sells a WebSocket by the connection. The upstream's 101 is the delivery, and then bytes pass both
//! ways until either side closes or its life is over.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode},
    response::Response,
};
use farebox_kit::{identity, limits::Share, tunnel};
use hyper::upgrade::OnUpgrade;

/// The call's place, which the socket holds for as long as it is open.
#[derive(Clone)]
pub struct Place(#[expect(dead_code, reason = "it is only held")] pub Arc<Share>);

/// Turns an upstream's 101 into an answer whose body is what the upstream sends from then on.
pub fn open(mut answer: Response, from_buyer: Body, life: Duration) -> Response {
    let Some(upgrade) = answer.extensions_mut().remove::<OnUpgrade>() else { return answer };
    let (place, (to_buyer, body)) = (answer.extensions_mut().remove::<Place>(), tunnel::channel());
    tokio::spawn(async move {
        let _ = tokio::time::timeout(life, tunnel::pipe(upgrade, from_buyer, to_buyer)).await;
        drop(place);
    });
    // Dropping the empty body reports the delivery.
    (*answer.status_mut(), *answer.body_mut()) = (StatusCode::OK, body);
    answer.headers_mut().insert(identity::UPGRADE, HeaderValue::from_static("websocket"));
    answer
}
