//! Behind a real PgBouncer.

use std::{fs, os::unix::fs::PermissionsExt};

use tokio::process::{Child, Command};

use super::{
    backups::{config, in_folder},
    *,
};

/// Returns the pooler, and a new database as it is reached through that.
async fn pooled(cluster: &Cluster, mode: &str) -> (Child, Database) {
    let (port, folder) = (next_port(), cluster.folder.path());
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=farebox\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}
unix_socket_dir =\nauth_type = any\npool_mode = {mode}\ndefault_pool_size = 50\n",
        cluster.port
    );
    let path = folder.join("pgbouncer.ini");
    fs::write(&path, settings).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    let mut command = Command::new("/usr/sbin/pgbouncer");
    if rustix::process::getuid().is_root() {
        command.args(["--user", "nobody"]);
    }
    let pooler = command.arg("--quiet").arg(path).kill_on_drop(true).spawn().unwrap();
    let url = cluster.database().url.replace(&format!(":{}/", cluster.port), &format!(":{port}/"));
    let database = Database { url };
    eventually(async || database.try_sql("", "SELECT")).await;
    (pooler, database)
}

#[tokio::test]
async fn it_sells_behind_a_pooler_in_session_mode() {
    let cluster = Cluster::start().await;
    let (_pooler, database) = pooled(&cluster, "session").await;
    let m = Market::on(&database, "").await;
    m.buyer.buy(&m.url).await.paid();
    m.has_sold(1).await;
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn it_refuses_a_pooler_in_transaction_mode_before_it_touches_the_database() {
    let (cluster, folder) = (Cluster::start().await, tempfile::tempdir().unwrap());
    let (_pooler, database) = pooled(&cluster, "transaction").await;
    for command in [&["serve", "--listen", "127.0.0.1:0"][..], &["verify"]] {
        let refusal = exits(1, &mut in_folder(&folder, &config(Some(&database)), command)).await;
        assert!(refusal.contains("a pooler in transaction mode"), "{refusal}");
    }
}
