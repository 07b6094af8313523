//! An axum service that sells its own routes, wherever the rail is.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Request, State},
    response::Response,
    routing::{get, post},
};
use farebox_kit::{ApiError, Enforce, Paid, Settle};
use farebox_plane::Rail;

pub async fn serve(rail: Arc<dyn Rail>, address: &str, listing: &str) -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let settle = Settle::new(rail, &url);

    let app = Router::new()
        .route("/forecast", get(forecast))
        // Every route above this line costs what the listing says.
        .route_layer(Enforce::new(settle.clone(), listing))
        .route("/order", post(order))
        .with_state(settle.clone());

    println!("selling at {url}");
    axum::serve(listener, app)
        .with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) })
        .await?;
    settle.drain().await;
    Ok(())
}

/// `Paid` is absent while the listing is free.
async fn forecast(paid: Option<Extension<Paid>>) -> String {
    format!("Sunny, for {}\n", paid.map_or("free".into(), |paid| format!("{} USD", paid.amount)))
}

/// Here the body names the listing. It must then also decide what is served.
async fn order(State(settle): State<Settle>, request: Request) -> Result<Response, ApiError> {
    let purchase = settle.read(request).await?;
    let listing = String::from_utf8_lossy(purchase.body()).into_owned();
    let goods = format!("One of {listing}\n");
    Ok(settle.serve(&listing, purchase, async |_| goods).await)
}
