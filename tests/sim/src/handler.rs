//! An upstream that is slow, fails, redirects, falls silent and breaks off.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use farebox_audit::Served;
use farebox_kit::Paid;
use farebox_wire::{SettlementId, Usd};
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
        // One that follows a POST may have done the work, and is then charged the maximum.
        if paid.is_maximum() && request.method() == "POST" {
            world.witness.stated(id, paid.amount);
        }
        world.witness.served(id, Served::Redirect, on_credit, &life);
        let redirect = if chaos.chance(0.3) { Redirect::to } else { Redirect::temporary };
        return redirect(target).into_response();
    }
    let (paid, streams) = (paid.clone(), chaos.chance(0.4));
    // Nothing, too little, too much, or some part of the maximum.
    let charge = [None, Some(0), Some(7), Some(50_000), Some(chaos.pick(1_000..10_000))];
    let charge = charge[chaos.pick(0..8).min(4) as usize].map(Usd::from_micros);
    let in_header = charge.filter(|_| chaos.chance(0.4));
    let headers = AppendHeaders(in_header.map(|it| ("x-farebox-charge", it.to_string())));
    if paid.is_maximum() {
        world.witness.stated(id, charge.unwrap_or(paid.amount));
    }
    let is_held = on_credit && !(paid.is_maximum() && streams && in_header.is_none());
    let run = world.witness.served(id, Served::Goods, is_held, &life);
    if !streams {
        charge.into_iter().for_each(|charge| paid.charge(charge));
        return (headers, "goods").into_response();
    }
    let end = stream::once(async move {
        // Now and then it is silent for longer than a lease.
        chaos.pause(0..if chaos.chance(0.1) { 130_000 } else { 50 }).await;
        life.point().await;
        if chaos.chance(0.6) {
            charge.into_iter().for_each(|charge| paid.charge(charge));
            return Ok("ds");
        }
        chaos.count("broken bodies");
        world.witness.broke(run);
        Err("reset")
    });
    (headers, Body::from_stream(stream::iter([Ok("goo")]).chain(end))).into_response()
}
