//! An upstream that is slow, fails, redirects, falls silent and breaks off.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use farebox_audit::Served;
use farebox_kit::Paid;
use farebox_wire::SettlementId;
use futures_util::{StreamExt, stream};

use crate::{chaos::Life, world::World};

/// A path that starts with this redirects to the rest of it.
pub const MOVED: &str = "/moved";

pub async fn handle(world: Arc<World>, life: Life, request: Request) -> Response {
    let Some(paid) = request.extensions().get::<Paid>() else {
        world.violation(SettlementId([0; 32]), "the handler ran with no payment");
        return StatusCode::OK.into_response();
    };
    let (id, on_credit) = world.witness.payment(&paid.settlement_id);
    if !world.is_charged(id) && !on_credit {
        world.violation(id, "the handler ran before the money moved, or after it went back");
    }
    let chaos = life.chaos.clone();
    chaos.pause(0..if chaos.chance(0.1) { 6_000 } else { 30 }).await;
    // Nothing may await between the witness and the return, or a timeout could fall in between.
    life.point().await;
    if chaos.chance(0.15) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    if let Some(target) = request.uri().path().strip_prefix(MOVED) {
        world.witness.served(id, Served::Redirect, on_credit, &life);
        let redirect = if chaos.chance(0.3) { Redirect::to } else { Redirect::temporary };
        return redirect(target).into_response();
    }
    let run = world.witness.served(id, Served::Goods, on_credit, &life);
    if chaos.chance(0.6) {
        return "goods".into_response();
    }
    let end = stream::once(async move {
        // Now and then it is silent for longer than a lease.
        chaos.pause(0..if chaos.chance(0.1) { 130_000 } else { 50 }).await;
        life.point().await;
        if chaos.chance(0.6) {
            return Ok("ds");
        }
        chaos.count("broken bodies");
        world.witness.broke(run);
        Err("reset")
    });
    Body::from_stream(stream::iter([Ok("goo")]).chain(end)).into_response()
}
