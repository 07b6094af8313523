use super::*;

/// Sends all but the last byte of a body.
async fn unfinished(from: u8, url: &str, headers: &str, bytes: usize) -> TcpStream {
    let headers = format!("{headers}content-length: {bytes}\r\n");
    let mut socket = Stranger(from).send(url, &head("POST", url, &headers)).await;
    socket.write_all(&vec![b'x'; bytes - 1]).await.unwrap();
    socket
}

#[tokio::test]
async fn an_unpaid_upload_gets_its_402_before_its_last_byte_and_is_not_held() {
    let m = limited("max_held_bytes = 1").await;
    let gateway = m.farebox.pids().await["gateway"];
    let before_mb = memory_mb(gateway, "VmHWM");
    let mut uploads = join_all((0..30).map(|_| unfinished(1, &m.url, "", 8 * MIB))).await;
    for socket in &mut uploads {
        assert_eq!(read_answer(socket).await.unwrap().0, 402);
    }
    let grown_mb = memory_mb(gateway, "VmHWM") - before_mb;
    assert!(grown_mb < 100.0, "{grown_mb} MB for 250 MB of bodies");

    // The connection is still good for the paid retry.
    let (payment, socket) = (m.buyer.sign(&m.url).await, &mut uploads[0]);
    let headers = format!("{}content-length: {MIB}\r\n", paying(&m, &payment));
    let retry = format!("x{}{}", head("POST", &m.url, &headers), "y".repeat(MIB));
    socket.write_all(retry.as_bytes()).await.unwrap();
    assert_eq!(read_answer(socket).await.unwrap().0, 200);
    assert_eq!(m.upstream.last().body, "y".repeat(MIB));
}

#[tokio::test]
async fn a_large_body_is_tied_to_its_signed_quote_and_reaches_a_free_upstream_whole() {
    let m = Market::open().await;
    let (quoted, free) =
        (m.list(json!({"signedQuotes": true})).await, m.list(json!({"price": "0"})).await);
    let upload = |url: &str, boundary: &str, letter: &str| {
        let body = format!("--{boundary}\r\n\r\n{}\r\n--{boundary}--", letter.repeat(MIB));
        let kind = format!("multipart/form-data; boundary={boundary}");
        m.buyer.api.at(Method::POST, url).header("content-type", kind).body(body)
    };
    let payment =
        Payment::new(&upload(&quoted, "one", "a").answer().await.challenge(), &m.buyer.signer);
    let pay = |letter| upload(&quoted, "two", letter).header("payment-signature", payment.header());
    pay("b").answer().await.rechallenges("invalid_quote");
    pay("a").answer().await.paid();
    assert_eq!(upload(&free, "one", "c").answer().await.status, 200);
    assert_eq!(m.upstream.last().body.iter().filter(|byte| **byte == b'c').count(), MIB);
}

#[tokio::test]
async fn an_address_holds_only_so_many_bodies_and_the_refusal_charges_nothing() {
    let m = Market::watched(
        "max_body_bytes = 1_048_576\n[limits]\nmax_held_bytes_per_address = 3_145_728",
    )
    .await;
    let (payment, mcp) = (m.buyer.sign(&m.url).await, format!("{}/v1/mcp", m.farebox.admin.base));
    for (url, sales) in [(&m.url, 1), (&mcp, 2)] {
        let forged = "payment-signature: e30\r\n";
        let mut held = Vec::new();
        let name = r#"farebox_limits_reached_total{limit="limits.max_held_bytes_per_address"}"#;
        let refused_before = m.farebox.metric(name).await;
        while m.farebox.metric(name).await == refused_before {
            assert!(held.len() < 20);
            held.push(unfinished(sales, url, forged, MIB).await);
            // It counts once the server has read it.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        let payment = payment.another(&m.buyer.signer);
        let mut over = unfinished(sales, url, &paying(&m, &payment), MIB).await;
        is_refused(&mut over, "max_held_bytes_per_address").await;
        m.has_sold(u64::from(sales) - 1).await;

        let mut other = unfinished(9, &m.url, &paying(&m, &payment), MIB).await;
        other.write_all(b"x").await.unwrap();
        assert_eq!(status(other).await, Some(200));
        drop(held);
    }
}

#[tokio::test]
async fn unread_tool_results_count_against_their_caller_and_one_that_has_run_is_still_sold() {
    let m = limited("max_held_bytes_per_address = 40_000_000").await;
    let server = Process::start(&mut script("mcp_server.py")).await.unwrap();
    m.try_list(json!({"name": "forecast", "kind": "tool", "upstream": server.url})).await.ok();
    m.list_tool("plain", json!({})).await;
    m.upstream.steer("/", &[("x-size", "8000000")]);
    let call = async |name: &str, arguments: Value| {
        let payment = m.buyer.sign_for_tool(name, arguments.clone()).await;
        let params =
            json!({"name": name, "arguments": arguments, "_meta": {"x402/payment": payment.0}});
        let base = &m.farebox.admin.base;
        Stranger(1).send(base, &mcp_request(base, "tools/call", params)).await
    };
    m.buyer.link().await;
    let mut unread = Vec::new();
    for _ in 0..2 {
        let socket = call("plain", json!({})).await;
        socket.readable().await.unwrap();
        unread.push(socket);
    }
    let (_, body) = read_answer(&mut call("plain", json!({})).await).await.unwrap();
    assert!(body.len() > 8_000_000);
    m.farebox.reached("limits.max_held_bytes_per_address", 1).await;
    m.buyer.buy_tool("forecast", json!({"city": "o".repeat(500_000)})).await.paid();
    drop(unread);
    m.has_sold(4).await;
}

#[tokio::test]
async fn a_body_counts_once_it_arrives_and_one_that_trickles_gives_way() {
    let m = limited("max_held_bytes = 9_000_000\nmax_waiting_bytes = 4_000_000").await;
    let forged = "payment-signature: e30\r\n";
    let declared = head("POST", &m.url, &format!("{forged}content-length: {}\r\n", 8 * MIB));
    let _promised = join_all((1..9).map(|from| Stranger(from).send(&m.url, &declared))).await;
    let mut slow = Stranger(9).send(&m.url, &declared).await;
    slow.write_all(&vec![b'x'; 6 * MIB]).await.unwrap();
    eventually(async || slow.write_all(b"x").await.err().map(drop).ok_or("it is open".into()))
        .await;
    m.farebox.reached("limits.max_waiting_bytes", 1).await;
    let payment = m.buyer.sign(&m.url).await;
    let mut honest = unfinished(10, &m.url, &paying(&m, &payment), 4 * MIB).await;
    honest.write_all(b"x").await.unwrap();
    assert_eq!(status(honest).await, Some(200));
}
