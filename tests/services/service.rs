//! The Rust service of `tests/e2e/existing/enforce.rs`, which says what each route does.

use std::{
    env,
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Extension, Router,
    body::Body,
    extract::Request,
    middleware::{Next, from_fn},
    response::Redirect,
    routing::{any, get},
};
use farebox_enforce::{Enforce, Paid, Remote, Settle, Usd};
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

static RUNS: AtomicUsize = AtomicUsize::new(0);
static GATE: Semaphore = Semaphore::const_new(0);

async fn goods(Extension(paid): Extension<Paid>, body: String) -> String {
    paid.charge(Usd::from_micros(3_000));
    format!("run {} for {}{body}", RUNS.load(SeqCst), paid.amount)
}

async fn throws() -> &'static str {
    std::panic::resume_unwind(Box::new("it broke"))
}

async fn breaks() -> Body {
    let rest = stream::once(async {
        drop(GATE.acquire().await);
        Err("it broke")
    });
    Body::from_stream(stream::iter([Ok("first")]).chain(rest))
}

async fn metered(Extension(paid): Extension<Paid>) -> Body {
    paid.charge(Usd::from_micros(1_000));
    streams(Extension(paid)).await
}

async fn streams(Extension(paid): Extension<Paid>) -> Body {
    let rest = stream::once(async move {
        drop(GATE.acquire().await);
        paid.charge(Usd::from_micros(2_000));
        Ok::<_, &str>(" last")
    });
    Body::from_stream(stream::iter([Ok("first")]).chain(rest))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let rail = Remote::unix(env::var("PLANE")?.as_ref())?;
    let settle = Settle::new(Arc::new(rail), &env::var("PUBLIC_URL")?).pass_authorization();
    let app = Router::new()
        .route("/sell/goods", any(goods))
        .route("/sell/throws", get(throws))
        .route("/sell/moved", get(Redirect::temporary("/sell/goods")))
        .route(
            "/sell/gated",
            get(async || {
                ([("x-farebox-charge", "0.004")], GATE.acquire().await.map_or("", |_| "opened"))
            }),
        )
        .route("/sell/streams", get(streams))
        .route("/sell/metered", get(metered))
        .route("/sell/breaks", get(breaks))
        .route_layer(from_fn(async |request: Request, next: Next| {
            RUNS.fetch_add(1, SeqCst);
            next.run(request).await
        }))
        .route_layer(Enforce::new(settle, &env::var("LISTING")?))
        .route("/runs", get(async || RUNS.load(SeqCst).to_string()))
        .route("/open", get(async || GATE.add_permits(1)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
