//! The routes under `/facilitator`, and the same three calls on the plane.

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Json, Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use farebox_kit::{ApiError, Principal, limits::hold_body};
use farebox_plane::{Empty, Facilitator, FacilitatorCall, FacilitatorReply, Unavailable};

use crate::service::{Asker, Reply, Service};

const MAX_BODY_BYTES: usize = 96 * 1024;

pub fn routes(service: &Arc<Service>) -> Router {
    type Shared = State<Arc<Service>>;
    let verify = async |State(service): Shared, request| -> Result<Response, ApiError> {
        let (asker, body) = read(request).await?;
        Ok(respond(service.verify(asker, &body).await))
    };
    let settle = async |State(service): Shared, request| -> Result<Response, ApiError> {
        let (asker, body) = read(request).await?;
        Ok(respond(service.settle(asker, &body).await))
    };
    Router::new()
        .route(
            "/facilitator/supported",
            get(async |State(service): Shared| respond(service.supported().await)),
        )
        .route("/facilitator/verify", post(verify))
        .route("/facilitator/settle", post(settle))
        .fallback(async || ApiError::not_found("route"))
        .with_state(service.clone())
}

async fn read(request: Request) -> Result<(Asker, axum::body::Bytes), ApiError> {
    let keyed = request.extensions().get::<Principal>().is_some();
    let asker = if keyed { Asker::Trusted } else { Asker::Anyone };
    let (head, body) = request.into_parts();
    Ok((asker, hold_body(&head, body, MAX_BODY_BYTES).await?))
}

fn respond((status, body): Reply) -> Response {
    (status, Json(body)).into_response()
}

fn on_plane((status, body): Reply) -> Result<FacilitatorReply, Unavailable> {
    Ok(FacilitatorReply { status: status.as_u16().into(), json: body.to_string() })
}

#[async_trait]
impl Facilitator for Service {
    async fn supported(&self, _: Empty) -> Result<FacilitatorReply, Unavailable> {
        on_plane(self.supported().await)
    }

    async fn verify(&self, call: FacilitatorCall) -> Result<FacilitatorReply, Unavailable> {
        on_plane(self.verify(Asker::Trusted, call.json.as_bytes()).await)
    }

    async fn settle(&self, call: FacilitatorCall) -> Result<FacilitatorReply, Unavailable> {
        on_plane(self.settle(Asker::Trusted, call.json.as_bytes()).await)
    }
}
