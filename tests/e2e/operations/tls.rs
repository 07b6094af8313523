use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use super::{backups::in_folder, *};

fn certify(folder: &Path) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.join("cert.pem"), own.cert.pem()).unwrap();
    fs::write(folder.join("key.pem"), own.signing_key.serialize_pem()).unwrap();
    fs::set_permissions(folder.join("key.pem"), fs::Permissions::from_mode(0o600)).unwrap();
}

#[tokio::test]
async fn the_edge_serves_tls_and_nothing_in_the_clear() {
    let folder = tempfile::tempdir().unwrap();
    certify(folder.path());
    let trusting =
        farebox_kit::tls::client_trusting(Some(&folder.path().join("cert.pem"))).unwrap();
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(trusting).no_proxy().build().unwrap();
    let farebox = Farebox::start_in(
        folder,
        "[tls]\ncert_file = 'cert.pem'\nkey_file = 'key.pem'\n[limits]\nmax_connections = 20",
        Mode::AsConfigured,
    )
    .await;
    let (url, key) =
        (format!("{}/v1/iam/me", farebox.admin.base), farebox.admin.key.as_ref().unwrap());
    assert!(url.starts_with("https://"));
    // Callers who never start their handshakes give way.
    let _silent =
        futures_util::future::join_all([(); 50].map(|()| Stranger(1).connect(&url))).await;
    assert_eq!(client.get(&url).bearer_auth(key).answer().await.ok()["superAdmin"], true);
    assert!(client.get(url.replace("https", "http")).try_answer().await.is_err());
}

#[tokio::test]
async fn the_database_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let cluster = Cluster::with(|folder| {
        certify(folder);
        ["-cssl=on", "-cssl_cert_file=../cert.pem", "-cssl_key_file=../key.pem"]
            .map(String::from)
            .into()
    })
    .await;
    let url =
        cluster.database().url.replace("farebox@", "farebox:hush-hush@") + "?sslmode=verify-full";
    let folder = tempfile::tempdir().unwrap();
    let refusal = exits(
        1,
        &mut in_folder(
            &folder,
            &format!("database = {url:?}"),
            &["serve", "--listen", "127.0.0.1:0"],
        ),
    )
    .await;
    assert!(refusal.contains("certificate") && !refusal.contains("hush"), "{refusal}");

    let trusted = Database {
        url: format!("{url}&sslrootcert={}", cluster.folder.path().join("cert.pem").display()),
    };
    let m = Market::on(&trusted, "").await;
    m.buyer.buy(&m.url).await.paid();
    let sql = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'farebox'";
    assert_eq!(cluster.database().sql("", sql), ["t"]);
}
