use super::*;

async fn idle(from: u8, url: &str, count: usize) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    for _ in 0..count {
        sockets.push(Stranger(from).connect(url).await);
    }
    sockets
}

async fn is_served(socket: &mut TcpStream, url: &str) -> bool {
    let sent = socket.write_all(head("GET", url, "").as_bytes()).await;
    sent.is_ok() && read_answer(socket).await.is_some_and(|(status, _)| status == 200)
}

#[tokio::test]
async fn idle_connections_give_way_starting_with_the_address_that_has_the_most() {
    let m = limited("max_connections = 40\nmax_connections_per_address = 30").await;
    let health = format!("{}/healthz", m.farebox.admin.base);
    let mut patient = Stranger(9).connect(&health).await;
    let mut flood = idle(1, &health, 100).await;
    m.farebox.reached("limits.max_connections_per_address", 70).await;
    assert_eq!(status(flood.remove(0)).await, None);
    assert_eq!(status(Stranger(1).get(&health, "").await).await, Some(200));

    // Half a head, or half a body, is no better than nothing.
    for _ in 0..30 {
        flood.push(Stranger(2).send(&health, "GET /healthz HTTP/1.1\r\nHo").await);
        let half = head("POST", &m.url, "content-length: 9\r\n") + "half";
        flood.push(Stranger(3).send(&m.url, &half).await);
    }
    m.farebox.reached("limits.max_connections", 40).await;
    m.buyer.buy(&m.url).await.paid();
    assert!(is_served(&mut patient, &health).await);
}

#[tokio::test]
async fn a_busy_connection_never_gives_way_and_a_proxy_has_no_limit_of_its_own() {
    let limits = "max_connections_per_address = 8\nmax_calls_per_address = 8";
    let m = Market::watched(&format!("trusted_proxies = ['127.0.1.2']\n[limits]\n{limits}")).await;
    let (payment, mut busy) = (m.buyer.sign(&m.url).await, Vec::new());
    m.upstream.hold();
    for (from, count) in [(1, 8), (2, 30)] {
        for at in 0..count {
            let named = if at % 2 == 0 {
                format!("x-forwarded-for: 192.0.2.{at}\r\n")
            } else {
                String::new()
            };
            let headers = paying(&m, &payment.another(&m.buyer.signer)) + &named;
            busy.push(Stranger(from).get(&m.url, &headers).await);
        }
    }
    m.upstream.called(38).await;
    is_refused(&mut Stranger(1).get(&m.url, "").await, "max_connections_per_address").await;
    m.upstream.release();
    assert_eq!(join_all(busy.into_iter().map(status)).await, [Some(200); 38]);
    m.has_sold(38).await;
}

#[tokio::test]
async fn buyers_who_never_read_give_way_and_one_who_only_pauses_is_served_whole() {
    let m =
        Market::watched("trusted_proxies = ['127.0.1.1']\n[limits]\nmax_waiting_bytes = 2_500_000")
            .await;
    let (free, payment) = (m.list(json!({"price": "0"})).await, m.buyer.sign(&m.url).await);
    let download = async |url, from: u8| {
        let paying = paying(&m, &payment.another(&m.buyer.signer));
        Stranger(1)
            .get(url, &format!("{paying}x-size: 12000000\r\nx-forwarded-for: 192.0.2.{from}\r\n"))
            .await
    };
    let (mut paused, mut stalled) = (download(&m.url, 99).await, Vec::new());
    for from in 0..12 {
        stalled.extend([download(&m.url, 98).await, download(&free, from).await]);
    }
    m.farebox.reached("limits.max_waiting_bytes", 16).await;
    m.buyer.buy(&m.url).await.paid();
    assert_eq!(read_answer(&mut paused).await.unwrap().1.len(), 12_000_000);
    drop(stalled);
    m.has_sold(14).await;
}

#[tokio::test]
async fn an_answer_that_is_not_read_for_the_stall_timeout_is_closed() {
    let m = limited("stall_timeout_ms = 300").await;
    let free = m.list(json!({"price": "0"})).await;
    let stalled = Stranger(1).get(&free, "x-size: 12000000\r\n").await;
    m.farebox.reached("limits.stall_timeout_ms", 1).await;
    assert_eq!(status(stalled).await, None);
}
