//! The order of the rail's folders, which keeps them free of circles.

use std::{error::Error, fs, path::Path};

/// Each folder, and those that it may use.
const ORDER: [(&str, &[&str]); 7] = [
    ("claim", &[]),
    ("store", &["claim"]),
    ("dialect", &["claim", "store"]),
    ("scheme", &["claim", "store"]),
    ("backend", &["claim", "store"]),
    ("flow", &["claim", "store", "dialect", "scheme", "backend"]),
    ("api", &["claim", "store", "dialect", "scheme", "backend", "flow"]),
];

/// The statements in a folder's files that name something by its path in the crate.
fn imports(folder: &Path) -> Result<Vec<String>, Box<dyn Error>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(imports(&path)?);
            continue;
        }
        let text = fs::read_to_string(&path)?;
        let paths = text.split("crate::").skip(1).filter_map(|rest| rest.split(';').next());
        found.extend(paths.map(String::from));
    }
    Ok(found)
}

#[test]
fn a_folder_uses_only_those_before_it() {
    for (folder, allowed) in ORDER {
        let imports = imports(&Path::new("src").join(folder)).unwrap();
        for (other, _) in ORDER.iter().filter(|(it, _)| *it != folder && !allowed.contains(it)) {
            let found = imports.iter().find(|import| import.contains(&format!("{other}::")));
            assert_eq!(found, None, "{folder} uses {other}");
        }
    }
}
