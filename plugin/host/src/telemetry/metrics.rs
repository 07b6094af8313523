//! `/metrics`, in Prometheus's text format, on a listener of its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router, body::Body, extract::Request, http::header, response::IntoResponse, routing::get,
};
use farebox_kit::{
    Context,
    server::{self, Protocols, read_body},
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::ServiceExt;

use crate::{
    listeners::{Listeners, bind},
    mount::{Apps, Mounted, Place},
};

const PATH: &str = "/metrics";
const BUCKETS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
const CHILD_LIMIT: Duration = Duration::from_secs(2);
const MAX_CHILD_BYTES: usize = 1024 * 1024;

/// None if an embedding program has a recorder of its own, which then gets the metrics.
static RECORDER: LazyLock<Option<PrometheusHandle>> =
    LazyLock::new(|| PrometheusBuilder::new().set_buckets(&BUCKETS).ok()?.install_recorder().ok());

pub(super) fn record(context: &Context) {
    let Some(recorder) = &*RECORDER else { return };
    let upkeep = async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            recorder.run_upkeep();
        }
    };
    context.tasks.spawn(context.stopping.clone().run_until_cancelled_owned(upkeep));
}

fn own() -> String {
    RECORDER.as_ref().map(PrometheusHandle::render).unwrap_or_default()
}

/// Where the host reads a child's metrics. The edge forwards no such path.
pub fn child_route() -> Router {
    Router::new().route(PATH, get(async || own()))
}

async fn of_child(app: &Mounted) -> Option<String> {
    let read = async {
        let answer = app.serve(Request::get(PATH).body(Body::empty()).ok()?).await;
        let body = Some(answer).filter(|answer| answer.status().is_success())?.into_body();
        String::from_utf8(read_body(body, MAX_CHILD_BYTES).await.ok()?.into()).ok()
    };
    tokio::time::timeout(CHILD_LIMIT, read).await.ok()?
}

async fn gather(apps: &Apps) -> String {
    for (app, up, restarts) in apps.0.iter().filter_map(crate::status::health) {
        ::metrics::gauge!("farebox_app_up", "app" => app).set(u8::from(up));
        ::metrics::counter!("farebox_app_restarts_total", "app" => app).absolute(restarts.into());
    }
    let has_own_child =
        |app: &&Mounted| matches!(app.place, Place::Child(_)) && app.row.process() == app.row.name;
    let children = apps.0.iter().filter(has_own_child).map(of_child);
    let pages: Vec<_> = futures_util::future::join_all(children)
        .await
        .into_iter()
        .flatten()
        .chain([own()])
        .collect();
    // A family may be declared only once, and several processes can have the same one.
    let mut families = BTreeMap::<&str, String>::new();
    for (declaration, samples) in pages
        .iter()
        .flat_map(|page| page.split("\n\n"))
        .filter_map(|family| family.split_once('\n'))
    {
        families.entry(declaration).or_default().extend([samples.trim_end(), "\n"]);
    }
    families.into_iter().map(|(declaration, samples)| format!("{declaration}\n{samples}")).collect()
}

pub async fn listen(address: &str, apps: Arc<Apps>, listeners: &Listeners) -> Result<()> {
    let listener = bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics");
    let page =
        async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], gather(&apps).await);
    let routes = Router::new().route(PATH, get(page));
    let handle = move |_, request| {
        let answer = routes.clone().oneshot(request);
        async move { answer.await.into_response() }
    };
    listeners.tasks.spawn(server::serve(
        listener,
        Protocols::Http1,
        listeners.closing.clone(),
        handle,
    ));
    Ok(())
}
