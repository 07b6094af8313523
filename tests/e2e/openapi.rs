//! The OpenAPI document, and what is made from the same definitions.

use crate::harness::*;

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_schema() {
    let mut m = Market::open().await;
    // The admin buys and sells, so that every list has something in it.
    let admin = m.farebox.admin.clone();
    let org = admin.get("/v1/iam/me").await.ok()["org"].take();
    admin.post("/v1/ledger/deposits", json!({"org": org, "amount": "1", "ref": "a"})).await.ok();
    m.buyer.api = admin.clone();
    m.buyer.buy(&m.url).await.paid();
    m.seller.api = admin.clone();
    m.wallet = text(
        &admin
            .post("/v1/wallets", json!({"address": m.seller.signer.address().to_string()}))
            .await
            .ok()["id"],
    );
    m.list_tool("lookup", json!({"description": "Looks up."})).await;
    m.farebox.restart_with(|config| config.replace("[\"127.0.0.1\"]", "[]")).await;

    // Revoking keys comes last, since it finds the one in use.
    for filter in ["--exclude-operation-id", "--include-operation-id"] {
        let mut run = tokio::process::Command::new(in_repo("tests/clients/.venv/bin/schemathesis"));
        run.current_dir(&m.farebox.folder)
            .env("NO_PROXY", "127.0.0.1")
            .env("PYTHONPATH", in_repo("tests/clients"));
        run.env("SCHEMATHESIS_HOOKS", "schemathesis_hooks")
            .arg("run")
            .arg(format!("{}/openapi.json", admin.base));
        run.args(["--header", &format!("Authorization: Bearer {}", admin.key.as_ref().unwrap())]);
        let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
        run.args([
            filter,
            "delete_iam_keys_by_id",
            "--checks",
            checks,
            "--seed",
            "1",
            "--max-examples",
            "30",
        ]);
        println!("{}", succeeds(&mut run).await);
    }
}

#[tokio::test]
async fn every_operation_is_in_the_reference_in_describe_and_on_the_command_line() {
    let m = Market::open().await;
    let (api, mut seen) = (m.buyer.api.anonymous(), 0);
    let (document, page) = (api.get("/openapi.json").await.ok(), api.get("/docs").await.body);
    assert_eq!(document["servers"][0]["url"], api.base);
    assert!(!page.contains("<script") && !page.contains("<link") && !page.contains("src="));
    let completions = succeeds(farebox().args(["completions", "bash"])).await;
    for operation in document["paths"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|path| path.as_object().unwrap().values())
    {
        let id = text(&operation["operationId"]);
        assert!(page.contains(&format!("id=\"{id}\"")), "{id}");
        let command = text(&api.tool("describe", json!({"op": id})).await.ok()["command"]);
        let help = succeeds(farebox().args(command.split(' ').skip(1)).arg("--help")).await;
        assert!(help.starts_with(&text(&operation["summary"])), "{help}");
        assert!(completions.contains(command.rsplit(' ').next().unwrap()));
        seen += 1;
    }
    assert_eq!(seen, farebox::operations().len());
}
