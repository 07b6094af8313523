//! The SuperAdmin's first key, which lives in a file.

use std::{fs, path::Path};

use farebox_kit::{StartError, secret_file};

use crate::{
    Directory,
    store::{Key, Org, new_api_key},
};

/// Writes the file if it is missing, and registers its key. The file comes first, so that a crash
/// cannot leave a key that nobody holds. A revoked key stays revoked.
pub async fn install_key(
    directory: &Directory,
    path: &Path,
    shared: bool,
) -> Result<(), StartError> {
    if !path.try_exists()? {
        // A replica that joins a deployment makes no key of its own.
        if shared && directory.store.admin_org().await?.is_some() {
            return Ok(());
        }
        secret_file::create(path, &new_api_key())?;
        tracing::info!(path = %path.display(), "wrote the SuperAdmin's key");
    }
    let api_key = fs::read_to_string(path)?.trim().to_owned();
    if api_key.len() < 32 {
        return Err(
            format!("{} holds no API key; delete it to get a new one", path.display()).into()
        );
    }
    let now_ms = directory.clock.wall_ms();
    let key = |org: &Org| Key::new(&org.id, "admin.key".into(), &api_key, now_ms);
    let fresh = Org { super_admin: true, ..Org::new("admin".into(), now_ms) };
    let first_key = key(&fresh);
    if !directory.store.add_org(fresh, first_key, None).await? {
        let org = directory.store.admin_org().await?.ok_or("the admin's org is missing")?;
        directory.store.add_key(key(&org), u32::MAX, None).await?;
    }
    Ok(())
}
