use futures_util::future::select_all;

use super::*;

fn names(fields: u32) -> Value {
    let field = |n| (format!("f{n}"), json!({"pattern": format!(r"^[\p{{L}} ]{{1,20}}-{n}$")}));
    json!({"type": "object", "properties": (0..fields).map(field).collect::<Value>()})
}

#[tokio::test]
async fn a_schema_is_compiled_once_or_refused_and_one_that_is_listed_already_still_sells() {
    let m = Market::watched("").await;
    let tool = |fields| json!({"name": "t", "kind": "tool", "protocol": "http", "inputSchema": names(fields)});
    assert!(m.try_list(tool(400)).await.fails(400, "invalid_request").contains("patterns"));
    m.try_list(tool(2)).await.ok();
    m.buyer.api.tool("t", json!({"f1": "Zoë-2"})).await.fails("invalid_request");
    m.buyer.buy_tool("t", json!({"f1": "Zoë-1"})).await.paid();

    let terms = &m.farebox.sql("marketplace", "SELECT terms FROM listings WHERE tool = 't'")[0];
    let terms = terms.replace(&names(2).to_string(), &names(400).to_string());
    m.farebox
        .sql("marketplace", &format!("UPDATE listings SET terms = '{terms}' WHERE tool = 't'"));
    let tools = m.farebox.pids().await["tools"];
    let before_mb = memory_mb(tools, "VmHWM");
    join_all([(); 6].map(|()| m.buyer.sign_for_tool("t", json!({})))).await;
    m.buyer.buy_tool("t", json!({"f399": "Zoë-399"})).await.paid();
    assert!(memory_mb(tools, "VmHWM") - before_mb < 100.0);
    m.farebox.reached("bytes of a tool's patterns", 1).await;
}

#[tokio::test]
async fn browsing_that_is_stuck_is_bounded_and_holds_up_no_payment() {
    let cluster = Cluster::start().await;
    let database = cluster.database();
    let m = Market::on(&database, "[limits]\nmax_browsing_per_address = 4").await;
    let (base, payment) = (&m.farebox.admin.base, m.buyer.sign(&m.url).await);
    // Every search waits for this lock. The sale does not, since its listing is remembered.
    let mut lock = database.hold("marketplace", "LOCK listings");
    let search = head("GET", &format!("{base}/discovery/resources"), "");
    let mut waiting = Vec::new();
    for (from, request) in
        [(1, &search), (2, &mcp_request(base, "tools/list", json!({}))), (3, &search)]
    {
        let mut five = join_all([(); 5].map(|()| Stranger(from).send(base, request))).await;
        let first = select_all(five.iter().map(|socket| Box::pin(socket.readable()))).await.1;
        is_refused(&mut five.remove(first), "max_browsing_per_address").await;
        waiting.extend(five);
    }
    m.buyer.pay(&m.url, &payment).await.paid();
    lock.wait().unwrap();
    assert_eq!(join_all(waiting.into_iter().map(status)).await, [Some(200); 12]);
}

#[tokio::test]
async fn a_search_on_postgres_uses_the_text_index_and_finds_any_part_of_a_word() {
    let cluster = Cluster::start().await;
    let database = cluster.database();
    let mut m = Market::on(&database, "").await;
    for name in ["Forecast", "100% up_time", r"a\b", "1000 upXtime", "Éclair"] {
        m.list(json!({"name": name})).await;
    }
    database.sql("marketplace", "INSERT INTO listings (id, org, version, deleted, created_ms, updated_ms, terms, kind, words, facets)
        SELECT 'lst_' || n, org, 1, FALSE, 0, 0, terms, kind, 'filler ' || n, facets FROM listings, generate_series(1, 20000) n WHERE seq = 1");
    database.sql("marketplace", "VACUUM ANALYZE listings");
    for (query, name) in [
        ("CAST", "Forecast"),
        ("00%25", "100% up_time"),
        ("p_t", "100% up_time"),
        ("%5Cb", r"a\b"),
        ("écl", "Éclair"),
    ] {
        let found = m.buyer.api.get(&format!("/discovery/resources?query={query}")).await.ok();
        assert_eq!(
            json!([found["pagination"]["total"], found["items"][0]["metadata"]["name"]]),
            json!([1, name])
        );
    }
    // A session reports its use of indexes when it ends.
    m.farebox.kill().await;
    let uses =
        "SELECT idx_scan >= 4 FROM pg_stat_user_indexes WHERE indexrelname = 'catalogue_words'";
    until("a use of the index", || database.sql("marketplace", uses) == ["t"]).await;
}
