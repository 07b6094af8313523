//! Puts a price on your own axum routes. A running Farebox states the price, takes each payment once
//! and keeps the receipt; this crate asks it about each request, and tells it what was delivered.
//!
//! ```no_run
//! use std::{net::SocketAddr, sync::Arc};
//!
//! use axum::{Router, routing::get};
//! use farebox_enforce::{Enforce, Remote, Settle};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let farebox = Remote::unix("farebox-data/run/plane.sock".as_ref())?;
//! let settle = Settle::new(Arc::new(farebox), "https://api.example.com");
//! let app = Router::new()
//!     .route("/forecast", get(async || "Sunny"))
//!     .route_layer(Enforce::new(settle.clone(), "lst_8f3a61c2d04b97e5a1f0"));
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! settle.drain().await;
//! # Ok(())
//! # }
//! ```
//!
//! - [`Enforce`] prices a group of routes. Its handlers can read [`Paid`], and charge less than
//!   a maximum with [`Paid::charge`].
//! - [`Settle`] does the same inside a handler, when the body names what is bought.
//! - [`Settle::admit`] and [`Lease`] are for a transport other than HTTP.
//!
//! The crate calls the plane and nothing else. If Farebox does not answer, the buyer gets 503.
#![warn(missing_docs)]

mod body;
mod charge;
mod client;
pub mod cors;
mod credentials;
mod deliver;
mod digest;
mod error;
mod hand_over;
mod headers;
#[doc(hidden)]
pub mod identity;
mod layer;
mod lease;
mod memory;
mod probe;
mod purchase;
mod quota;
mod sale;
mod settle;

pub use farebox_plane::{Principal, Rail, Remote, Unavailable, rail};
pub use farebox_wire::Usd;

pub use self::{
    error::{ApiError, ErrorBody},
    hand_over::HandOver,
    headers::{mark_paid, turned_away},
    layer::{Enforce, Enforced},
    lease::{Lease, Paid},
    purchase::Purchase,
    settle::{Admission, Settle},
};

/// For Farebox's own crates. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        body::{DEFAULT_MAX_BODY_BYTES, SMALL_BODY_BYTES, Upload, read_body},
        client::{client_address, one_caller, subscriber},
        credentials::{Unreadable, paying_parts},
        digest::Digests,
        error::{OVERLOADED, REST, failed, timed_out},
        headers::mark_undelivered,
        memory::{DEFAULT_MAX_HELD_BYTES, DEFAULT_MAX_HELD_BYTES_PER_ADDRESS, Memory, counted},
        quota::{Limit, Quota, Share},
        sale::{Opening, Sale},
        settle::Hosting,
    };
}
