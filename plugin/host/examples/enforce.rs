//! `Enforce` in a service outside the host, which reaches the rail over the plane.
//!
//! ```sh
//! cargo run --example enforce -- 127.0.0.1:3000 LISTING_ID farebox-data/run/plane.sock
//! cargo run --example enforce -- 127.0.0.1:3000 LISTING_ID https://HOST:PORT CA_FILE TOKEN_FILE
//! ```

mod shop;

use std::{fs, sync::Arc};

use anyhow::{Result, bail};
use farebox_plane::Remote;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let rail = match &arguments[..] {
        [_, _, socket] => Remote::unix(socket.as_ref())?,
        [_, _, url, ca_file, token_file] => {
            Remote::tls(url, &fs::read(ca_file)?, &fs::read_to_string(token_file)?)?
        }
        _ => bail!("usage: enforce ADDR LISTING_ID (SOCKET | URL CA_FILE TOKEN_FILE)"),
    };
    Ok(shop::serve(Arc::new(rail), &arguments[0], &arguments[1]).await?)
}
