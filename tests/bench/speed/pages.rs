//! The console and the CSV export, on a million settlements that all belong to one seller and one buyer.

use std::time::Instant;

use farebox_kit::clock::{DAY_MS, date};

use crate::{figures::Sample, harness::*, million};

const VIEWS: usize = 21;

/// Spreads the rows over 90 days, and makes one in a thousand a refund.
const RESHAPE: &str = "
    UPDATE settlements SET payee_org = ?1, payer = ?1, created_ms = created_ms - (1000000 - seq) * 7776,
        refunded = iif(seq % 1000 = 0, amount, 0)";

pub async fn run() {
    let mut subject = million::deployment().await;
    let (org, farebox) = (&subject.sellers[0], subject.farebox.as_mut().unwrap());
    let rail = farebox.connect("ledger");
    rail.execute(RESHAPE, [&org.id]).unwrap();
    rail.execute_batch("DELETE FROM tallies; DELETE FROM parties; INSERT OR IGNORE INTO unswept SELECT seq FROM settlements").unwrap();
    let sql = "SELECT 'x402_' || lower(hex(id)), listing FROM settlements WHERE seq = 500000";
    let (id, listing): (String, String) = rail.query_row(sql, [], |row| row.try_into()).unwrap();
    drop(rail);
    farebox.restart().await;
    let (api, admin) = (
        Api::pooled(&farebox.admin.base).with_key(org.api.key.as_ref().unwrap()),
        farebox.admin.clone(),
    );
    let started = Instant::now();
    assert_eq!(api.get("/v1/x402/totals?role=payee").await.ok()["total"]["payments"], 1_000_000);
    println!(
        "Adding up the totals from nothing took {:.1} s.\n\n| Page | Median ms | Slowest ms |\n|---|---|---|",
        started.elapsed().as_secs_f64()
    );

    let day = date(farebox_kit::Clock::system().wall_ms() - 60 * DAY_MS);
    for (name, page) in [
        ("Catalogue", String::new()),
        ("Selling, a year", "/selling?days=365".into()),
        ("Listings", "/listings".into()),
        ("Buying, a year", "/buying?days=365".into()),
        ("Receipts", "/receipts?role=payee".into()),
        (
            "Receipts of one old day and one listing",
            format!("/receipts?role=payee&from={day}&to={day}&listing={listing}"),
        ),
        ("Receipts that were refunded", "/receipts?role=payer&status=refunded".into()),
        ("One receipt", format!("/receipts/{id}")),
        ("Admin, with a timeline", format!("/admin?query={id}")),
    ] {
        let key = if page.starts_with("/admin") { &admin.key } else { &api.key };
        let signed_in = api
            .anonymous()
            .request(Method::POST, "/console/sign-in")
            .form(&[("key", key.as_ref().unwrap())])
            .answer()
            .await;
        let (cookie, mut times) =
            (signed_in.header("set-cookie").unwrap().split(';').next().unwrap(), Sample::default());
        for _ in 0..VIEWS {
            let started = Instant::now();
            let answer = api
                .anonymous()
                .request(Method::GET, &format!("/console{page}"))
                .header("cookie", cookie)
                .answer()
                .await;
            times.0.push(started.elapsed().as_secs_f64() * 1000.0);
            assert!(
                answer.status == 200 && !answer.body.contains("No receipt matches"),
                "{answer:?}"
            );
        }
        println!(
            "| {name} | {:.1} | {:.1} |",
            times.median(),
            times.0.iter().copied().fold(0.0, f64::max)
        );
    }

    subject.find_pids().await;
    let (started, mut rows, mut rss) = (Instant::now(), 0, vec![subject.rss_mb()]);
    let mut export =
        api.request(Method::GET, "/v1/x402/settlements.csv?role=payee").send().await.unwrap();
    while let Some(chunk) = export.chunk().await.unwrap() {
        rows += chunk.iter().filter(|byte| **byte == b'\n').count();
        rss.extend((rows / 200_000 >= rss.len()).then(|| subject.rss_mb()));
    }
    assert_eq!(rows, 1_000_001);
    println!(
        "\nThe export took {:.0} s. RSS before it, and after each fifth: {rss:.0?} MB.",
        started.elapsed().as_secs_f64()
    );
}
