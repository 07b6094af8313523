//! The messages and traits of `peers.proto`.

include!(concat!(env!("OUT_DIR"), "/farebox.rs"));

impl Principal {
    /// The org whose data the caller manages. Payments and receipts use `org` instead.
    pub fn scope(&self) -> &str {
        self.inspecting.as_deref().unwrap_or(&self.org)
    }
}
