//! What an app is written against: [`App`], the config, operations, and calls to upstreams.
//!
//! It re-exports `farebox-enforce`, which is all that a service outside Farebox needs, and
//! `farebox-store`. It calls no app.

mod app;
pub mod clock;
pub mod config;
#[doc(hidden)]
pub mod csv;
pub mod finish;
pub mod ids;
#[doc(hidden)]
pub mod limits;
pub mod operation;
pub mod outbound;
pub mod page;
#[doc(hidden)]
pub mod pay_command;
pub mod rate;
mod replica;
mod retention;
pub mod secret_file;
pub mod server;
pub mod text;
pub mod tls;
#[doc(hidden)]
pub mod tunnel;
mod urls;
#[doc(hidden)]
pub mod words;

pub use farebox_enforce::{
    ApiError, Enforce, ErrorBody, Paid, Settle, cors, identity, internal::OVERLOADED,
};
pub use farebox_plane::Principal;
#[doc(hidden)]
pub use farebox_store::{self as db, migration, params, stored_enum};

pub use self::{
    app::{App, Context, Direct, Provides, StartError, Started},
    clock::Clock,
    config::Config,
};

/// Selling a request: the items of `farebox-enforce`.
pub mod settle {
    #[doc(hidden)]
    pub use farebox_enforce::internal::{
        Opening, REST, Sale, Unreadable, mark_undelivered, paying_parts,
    };
    pub use farebox_enforce::{
        Admission, Enforce, Enforced, HandOver, Lease, Paid, Purchase, Settle, mark_paid,
        turned_away,
    };
}
