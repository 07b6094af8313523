//! `Enforce` on a service's own routes, with Farebox embedded in the same process.
//!
//! `cargo run --example embedded -- DATA_DIR FAREBOX_ADDR SERVICE_ADDR LISTING_ID`

mod shop;

use anyhow::{Result, bail};
use farebox::{Host, Options};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data_dir, farebox_address, address, listing] = &arguments[..] else {
        bail!("usage: embedded DATA_DIR FAREBOX_ADDR SERVICE_ADDR LISTING_ID");
    };
    let farebox = Host::start(Options::new(data_dir, farebox_address)).await?;
    shop::serve(farebox.rail(), address, listing).await?;
    farebox.stop().await;
    Ok(())
}
