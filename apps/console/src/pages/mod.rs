//! One file for each page.

mod admin;
mod buying;
mod catalogue;
mod listings;
mod receipts;
mod selling;
mod sign_in;
mod snippets;

pub use self::{
    admin::admin,
    buying::buying,
    catalogue::catalogue,
    listings::listings,
    receipts::{receipt, receipts, statement},
    selling::selling,
    sign_in::sign_in,
};
