//! Files that only their owner may read.

use std::{fs::File, io, io::Write, path::Path};

use tempfile::NamedTempFile;

/// Durably writes a new file of mode 0600, whole or not at all. It never replaces one.
pub fn create(path: &Path, secret: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{secret}")?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    File::open(folder)?.sync_all()
}
