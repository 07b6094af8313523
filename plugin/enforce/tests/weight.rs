//! What a service takes on when it depends on this crate.

use std::{collections::BTreeSet, process::Command};

#[test]
fn a_user_builds_under_130_crates_and_no_database_or_templates() {
    let arguments = "tree --offline -p farebox-enforce --edges normal,build --prefix none";
    let tree = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let tree = String::from_utf8(tree.stdout).unwrap();
    let crates: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    assert!(crates.len() < 130, "{} crates: {crates:#?}", crates.len());
    for heavy in ["sqlite", "postgres", "maud", "alloy"] {
        assert!(!tree.contains(heavy), "{heavy}");
    }
}
