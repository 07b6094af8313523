//! The host's own routes: whether it is up, and which apps are.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderValue, Method, StatusCode},
    response::IntoResponse,
    routing::get,
};
use farebox_kit::{
    ApiError, Principal,
    operation::{self, Access, NoInput, Operation},
};
use farebox_manifest::Stage;
use farebox_plane::{Empty, Peers, ResolveRequest};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::mount::{Apps, Mounted, Place};

pub fn operations() -> Vec<Operation<Apps>> {
    vec![
        Operation::new(Method::GET, "/v1/apps", list)
            .command("apps", "Show each app's stage, process and health")
            .access(Access::Public),
    ]
}

pub fn routes(apps: &Arc<Apps>, peers: Peers) -> Router {
    let watched = apps.clone();
    operation::routes(apps, operations())
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .route("/readyz", get(async move || readiness(&watched, &peers).await))
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"name": "x402", "stage": "beta", "pid": 4242, "health": "up", "restarts": 0}))]
struct AppStatus {
    name: &'static str,
    /// `stable` or `beta`.
    stage: &'static str,
    /// Absent while the app has no process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    /// `up`, `down`, or `off` for a beta app that the config does not name.
    health: &'static str,
    restarts: u32,
}

#[derive(Serialize, ToSchema)]
struct AppList {
    apps: Vec<AppStatus>,
}

fn status(app: &Mounted) -> AppStatus {
    let (pid, health, restarts) = match &app.place {
        Place::Off => (None, "off", 0),
        Place::Here(_) => (Some(std::process::id()), "up", 0),
        Place::Child(child) => {
            let state = child.state();
            (state.pid, if state.healthy { "up" } else { "down" }, state.restarts)
        }
    };
    let stage = match app.row.stage {
        Stage::Stable => "stable",
        Stage::Beta => "beta",
    };
    AppStatus { name: app.row.name, stage, pid, health, restarts }
}

/// A running app's name, whether it is up, and its restarts.
pub fn health(app: &Mounted) -> Option<(&'static str, bool, u32)> {
    let AppStatus { name, health, restarts, .. } = status(app);
    (health != "off").then_some((name, health == "up", restarts))
}

/// The list of apps, for the console.
pub fn header(apps: &Apps) -> Option<HeaderValue> {
    json!(AppList { apps: apps.0.iter().map(status).collect() }).to_string().try_into().ok()
}

async fn list(apps: Arc<Apps>, _: Principal, _: NoInput) -> Result<AppList, ApiError> {
    Ok(AppList { apps: apps.0.iter().map(status).collect() })
}

async fn readiness(apps: &Apps, peers: &Peers) -> impl IntoResponse + use<> {
    let mut down: Vec<_> =
        apps.0.iter().map(status).filter(|app| app.health == "down").map(|app| app.name).collect();
    // Any look-up shows whether a replica can reach its database.
    if down.is_empty() && peers.iam.resolve(ResolveRequest::default()).await.is_err() {
        down.push("database");
    }
    if down.is_empty() && peers.ledger.readiness(Empty {}).await.is_ok_and(|it| it.is_disk_full) {
        let message = "the disk that holds the books is full; payments fail until it has room";
        let body = json!({"status": "unavailable", "down": ["disk"], "message": message});
        return (StatusCode::SERVICE_UNAVAILABLE, Json(body));
    }
    match down.is_empty() {
        true => (StatusCode::OK, Json(json!({"status": "ok", "down": down}))),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "unavailable", "down": down})))
        }
    }
}
