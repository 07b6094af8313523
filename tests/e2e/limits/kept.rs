use super::*;

/// Buys an answer of 100 kB under a key, and says what a repeat gets.
async fn repeat(m: &Market, buyer: &Org, number: usize) -> String {
    let payment = buyer.sign(&m.url).await;
    let send = || {
        let request = buyer.paying(&m.url, &payment).header("x-size", 100_000);
        request.header("idempotency-key", format!("order_{number:016}")).answer()
    };
    assert_eq!(send().await.body.len(), 100_000);
    eventually(async || {
        let again = send().await;
        again.header("x-farebox-replayed").map(String::from).ok_or(again.body)
    })
    .await
}

/// Waits for a count that finds just so many answers. One that overlaps a write can be off by it.
async fn counted(m: &Market, answers: usize) {
    eventually(async || {
        let bytes = m.farebox.metric("farebox_kept_answer_bytes").await as usize;
        (bytes / 100_000 == answers).then_some(()).ok_or(format!("{bytes} bytes, not {answers}"))
    })
    .await;
}

#[tokio::test]
async fn past_a_quota_a_repeat_gets_the_receipt_until_older_answers_expire() {
    let limits = "max_kept_bytes_per_payer = 450_000\nmax_kept_bytes = 650_000";
    let mut m = limited(&format!("{limits}\n[x402]\nreconcile_interval_ms = 100")).await;
    let other = Org::create(&m.farebox.admin, "1").await;
    for number in 0..6 {
        assert_eq!(
            repeat(&m, &m.buyer, number).await,
            if number < 4 { "answer" } else { "receipt" }
        );
        counted(&m, 4.min(number + 1)).await;
    }
    m.farebox.reached("limits.max_kept_bytes_per_payer", 2).await;

    m.farebox.kill().await;
    m.farebox.restart().await;
    counted(&m, 4).await;
    assert_eq!(repeat(&m, &m.buyer, 6).await, "receipt");
    for number in 0..3 {
        assert_eq!(repeat(&m, &other, number).await, if number < 2 { "answer" } else { "receipt" });
        counted(&m, 6.min(number + 5)).await;
    }
    m.farebox.reached("limits.max_kept_bytes", 1).await;
    assert_eq!((m.farebox.count("ledger", "answers"), m.upstream.count()), (6, 10));

    m.farebox.sql("ledger", "UPDATE answers SET expires_ms = 0");
    counted(&m, 0).await;
    assert_eq!(repeat(&m, &m.buyer, 7).await, "answer");
    m.buyer.has("0.92", "0.00").await;
    other.has("0.97", "0.00").await;
}

#[tokio::test]
async fn many_payers_of_one_payee_cannot_use_everyones_quota() {
    let m =
        limited("max_kept_bytes_per_payee = 250_000\n[x402]\nreconcile_interval_ms = 100").await;
    for (expected, kept) in [("answer", 1), ("answer", 2), ("receipt", 2)] {
        assert_eq!(repeat(&m, &Org::create(&m.farebox.admin, "1").await, 0).await, expected);
        counted(&m, kept).await;
    }
    m.farebox.reached("limits.max_kept_bytes_per_payee", 1).await;
}

#[tokio::test]
async fn counting_the_kept_answers_does_not_load_them() {
    let mut m = limited("").await;
    m.farebox.kill().await;
    let bytes = match m.farebox.database {
        Some(_) => ("int4send(n)", "convert_to(repeat('x', 1000000), 'UTF8')"),
        None => ("randomblob(32)", "zeroblob(1000000)"),
    };
    let sql = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 150)
         INSERT INTO answers SELECT {}, 9000000000000, {} FROM numbers",
        bytes.0, bytes.1
    );
    m.farebox.sql("ledger", &sql);
    m.farebox.restart().await;
    counted(&m, 1500).await;
    let peak_mb = memory_mb(m.farebox.pids().await["ledger"], "VmHWM");
    assert!(peak_mb < 150.0, "{peak_mb} MB");
}
