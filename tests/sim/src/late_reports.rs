//! A report that is held up past the end of its lease, as it is while the rail's store is away.

use std::{sync::Arc, time::Duration};

use farebox_kit::{
    Config, Settle,
    settle::{Admission, Lease},
};
use farebox_plane::rail::{Caller, SettleRequest};
use tokio::time::sleep;

use crate::toy::{JAR, Jar, open_shop};

async fn pay(shop: &Settle, voucher: &str) -> Option<Lease> {
    let request = SettleRequest {
        resource: JAR.into(),
        payment: Some(voucher.into()),
        payment_header: "toy-payment".into(),
        ..SettleRequest::default()
    };
    match shop.admit(Caller::Anonymous, request).await.unwrap() {
        Admission::Paid(lease) => Some(lease),
        _ => None,
    }
}

/// The buyer pays with `next` as their first lease runs out, and its report comes `late_ms` after.
/// Returns the attempt that `next` is granted, if any, and how many payments were taken.
fn race(next: &str, late_ms: u64) -> (Option<u32>, usize) {
    crate::in_virtual_time(async {
        let jar = Arc::<Jar>::default();
        let shop = open_shop(jar.clone()).await;
        let first = pay(&shop, "8").await.unwrap();
        sleep(Config::default().x402.lease_ms.duration()).await;
        let report = async {
            sleep(Duration::from_millis(late_ms)).await;
            first.delivered(None).await;
        };
        let (second, ()) = tokio::join!(pay(&shop, next), report);
        (second.map(|lease| lease.receipt().attempt), jar.0.lock().len())
    })
}

#[test]
fn a_delivery_whose_report_is_just_late_is_not_given_again() {
    for late_ms in [1, 500, 999] {
        assert_eq!(race("8", late_ms), (None, 1), "the same payment is spent");
        assert_eq!(race("10", late_ms), (Some(1), 2), "a new payment is a new sale");
    }
}

#[test]
fn a_buyer_waits_no_more_than_a_second_for_a_report() {
    for next in ["8", "10"] {
        assert_eq!(race(next, 1_050), (Some(2), 1));
    }
}
