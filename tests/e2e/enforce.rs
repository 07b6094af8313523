//! `Enforce` and `Settle` on a service's own routes, through the example.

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
