//! The README's first sale and the walk-throughs, run as printed, and the manual's links.

use std::{fs, path::Path};

use tokio::process::Command;

use crate::harness::*;

fn read(page: &str) -> String {
    fs::read_to_string(in_repo(page)).unwrap()
}

/// Each fenced block's label and text.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

/// A shell whose servers have ports of their own, and end with it.
struct Reader {
    folder: tempfile::TempDir,
    swaps: Vec<(&'static str, String)>,
}

impl Reader {
    fn new() -> Self {
        let swaps = vec![("3000", next_port().to_string()), (":8402", format!(":{}", next_port()))];
        Self { folder: tempfile::tempdir().unwrap(), swaps }
    }

    /// Runs the `sh` blocks in one shell. The last must have printed each `text` block that follows it.
    async fn follow(&self, blocks: &[(&str, &str)]) -> String {
        let swap =
            |text: &str| self.swaps.iter().fold(text.to_owned(), |it, (a, b)| it.replace(a, b));
        let (mut script, mut expected) =
            (String::from("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"), Vec::new());
        for (label, text) in blocks {
            match *label {
                "sh" => {
                    script += &format!("printf '\\f'\n{}", swap(text));
                    expected.push(String::new());
                }
                "text" => *expected.last_mut().unwrap() = swap(text),
                _ => {}
            }
        }
        let built = Path::new(env!("CARGO_BIN_EXE_farebox")).parent().unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &script]).current_dir(&self.folder);
        shell.env("PATH", format!("{}:{}", built.display(), std::env::var("PATH").unwrap()));
        shell.env("FAREBOX_URL", swap("http://127.0.0.1:8402")).env("NO_PROXY", "127.0.0.1");
        shell.env_remove("FAREBOX_API_KEY").env_remove("FAREBOX_PRIVATE_KEY");
        shell.env(
            "ENFORCE_PACKAGE",
            built.with_file_name("services").join("farebox-enforce-0.1.0.tgz"),
        );
        let printed = succeeds(&mut shell).await;
        for (printed, expected) in printed.split('\x0c').skip(1).zip(expected) {
            assert!(printed.contains(&expected), "{expected:?} is not in {printed:?}");
        }
        printed.replace('\x0c', "")
    }
}

#[tokio::test]
async fn each_walk_through_ends_in_the_result_that_it_prints() {
    let walk = async |name| {
        let pages = read("docs/start/marketplace.md") + &read(&format!("docs/start/{name}.md"));
        assert!(pages.contains("```text"));
        Reader::new().follow(&blocks(&pages)).await;
    };
    futures_util::future::join_all(["publisher", "platform", "admin", "mcp"].map(walk)).await;
}

/// anvil stands in for the test network and its faucet, with the official facilitator on loopback.
#[tokio::test]
async fn the_readmes_first_sale_pays_the_seller() {
    let (anvil, mut reader, readme) = (Anvil::start().await, Reader::new(), read("README.md"));
    let facilitator = anvil.official_facilitator().await;
    reader.swaps.push(("https://x402.org/facilitator", facilitator.url.clone()));
    let blocks = blocks(readme.split_once("## Your first sale").unwrap().1);
    let buyer = reader.follow(&blocks[..1]).await.trim().parse().unwrap();
    anvil.mint(buyer, 100 * CENT).await;
    reader.follow(&blocks[1..]).await;
    assert_eq!(anvil.balance(buyer).await, 99 * CENT);
}

/// The name by which a link reaches a heading, on GitHub.
fn anchor(heading: &str) -> String {
    let kept = heading
        .trim_start_matches('#')
        .trim()
        .chars()
        .filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let pages = ["", "docs", "docs/start"].map(|folder| fs::read_dir(in_repo(folder)).unwrap());
    let pages = pages.into_iter().flatten().map(|entry| entry.unwrap().path());
    let (mut broken, readme) = (Vec::new(), read("README.md"));
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let name = page.strip_prefix(in_repo("")).unwrap().to_str().unwrap();
        if name != "README.md" && !readme.contains(&format!("]({name}")) {
            broken.push(format!("the README lacks {name}"));
        }
        for link in prose(&page).split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = prose(&target);
                let mut headings = text.lines().filter_map(|line| line.strip_prefix('#'));
                headings.any(|it| anchor(it) == heading)
            };
            let is_here = || target.exists() && (heading.is_empty() || has_heading());
            if !(link.starts_with("https://") || is_here()) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
