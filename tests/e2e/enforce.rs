//! `Enforce` and `Settle` on a service's own routes, through the example.

use std::{net::SocketAddr, sync::Arc};

use farebox_enforce::{Enforce, Remote, Settle};

use crate::harness::*;

/// Buys from the example service at `service`, through the layer and then through the body.
pub async fn sells(m: &Market, service: &str) {
    let url = format!("{service}/forecast");
    let payment = m.buyer.sign(&url).await;
    assert_eq!(payment.0["resource"]["url"], url);
    m.buyer
        .api
        .with_key("wrong")
        .at(Method::GET, &url)
        .header("payment-signature", payment.header())
        .answer()
        .await
        .fails(401, "unauthorized");
    assert_eq!(m.buyer.pay(&url, &payment).await.body, "Sunny, for 0.01 USD\n");
    m.has_sold(1).await;
    m.buyer.pay(&url, &payment).await.is_spent(&payment.id());

    let order = |listing: &str| {
        m.buyer.api.at(Method::POST, &format!("{service}/order")).body(listing.to_owned())
    };
    order("unlisted").answer().await.fails(404, "not_found");
    let payment = Payment::new(&order(m.listing_id()).answer().await.challenge(), &m.buyer.signer);
    order(m.listing_id()).header("payment-signature", payment.header()).answer().await.paid();
    m.has_sold(2).await;
}

#[tokio::test]
async fn a_program_that_embeds_farebox_sells_its_own_routes() {
    let mut m = Market::open().await;
    m.edit(json!({"upstream": ""})).await.ok();
    m.buyer.api.at(Method::GET, &m.url).answer().await.fails(404, "not_found");
    m.farebox.terminate();
    m.farebox.process.exit().await;
    std::fs::copy(
        m.farebox.folder.path().join("config.toml"),
        m.farebox.data_dir().join("farebox.toml"),
    )
    .unwrap();
    let arguments = [&m.farebox.process.url["http://".len()..], "127.0.0.1:0", m.listing_id()];
    let service = Process::start(example("embedded").arg(m.farebox.data_dir()).args(arguments))
        .await
        .unwrap();
    sells(&m, &service.url).await;
}

#[tokio::test]
async fn a_service_limits_bad_payments_for_each_buyers_address() {
    let m = Market::with("[x402]\nbad_payments_per_second = 1").await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rail = Remote::unix(&m.farebox.data_dir().join("run/plane.sock")).unwrap();
    let settle = Settle::new(Arc::new(rail), &url).trusted_proxies(|hop| hop.is_loopback());
    let app = axum::Router::new().fallback("goods").layer(Enforce::new(settle, m.listing_id()));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());

    let good = m.buyer.sign(&url).await;
    let forged = good.another(&m.buyer.signer).resigned(&new_signer(), |_| {});
    let from = |address, payment| m.buyer.paying(&url, payment).header("x-forwarded-for", address);
    eventually(async || {
        let answer = from("203.0.113.1", &forged).answer().await;
        (answer.status == 429).then_some(()).ok_or(answer.body)
    })
    .await;
    from("203.0.113.2", &forged).answer().await.challenge();
    from("203.0.113.2", &good).answer().await.paid();
}

#[tokio::test]
async fn a_header_that_only_looks_like_a_credential_is_no_payment() {
    let m = Market::open().await;
    let asked = m.buyer.api.at(Method::GET, &m.url).header("x-preferred-payment", "cash");
    asked.try_clone().unwrap().answer().await.fails(402, "payment_required");
    m.edit(json!({"price": "0"})).await.ok();
    assert_eq!(asked.answer().await.status, 200);
}
