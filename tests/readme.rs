//! The README's first three commands, as printed. This is apart from `e2e` because `cargo run` builds
//! the binary again without the tests' features, and replaces the one that those tests are running.

use std::{env, path::Path, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

#[tokio::test]
async fn the_readmes_first_commands_show_a_sale_and_leave_a_console_running() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let readme = std::fs::read_to_string(root.join("README.md")).unwrap();
    let block = readme.split("```").nth(1).unwrap().lines().skip(1);
    let commands: Vec<_> = block.map(|line| line.split('#').next().unwrap().trim()).collect();
    // The third is what runs this test.
    let [demo, serve, "tests/run"] = commands[..] else { panic!("{commands:?}") };
    let typed = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {line}")]).current_dir(&root).kill_on_drop(true);
        // Cargo sets these for a test, and would build more crates again on seeing them.
        for (name, _) in env::vars() {
            if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
                shell.env_remove(name);
            }
        }
        shell
    };

    let sale = typed(demo).output().await.unwrap();
    assert!(sale.status.success(), "{}", String::from_utf8_lossy(&sale.stderr));
    assert!(String::from_utf8_lossy(&sale.stdout).contains("seller  0.01"));

    // On a free port, and in a folder that is deleted although the server is killed.
    let folder = tempfile::tempdir().unwrap();
    let mut server = typed(&format!("{serve} --listen 0"));
    server.env("TMPDIR", folder.path()).env("FAREBOX_LOG", "warn").stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    let mut printed = BufReader::new(server.stdout.take().unwrap()).lines();
    let line = printed.next_line().await.unwrap().unwrap();
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--location", "--noproxy", "*"]);
    let page = curl.arg(line.rsplit(' ').next().unwrap()).output().await.unwrap();
    assert!(page.status.success() && String::from_utf8_lossy(&page.stdout).contains("Catalogue"));
}
