//! The messages and traits of `peers.proto`.

include!("generated/farebox.rs");

impl Principal {
    /// What credits and debts are kept under: the signed-in wallet, or else the key's own org.
    pub fn account(&self) -> &str {
        self.wallet.as_deref().unwrap_or(&self.org)
    }

    /// The org whose data the caller manages. Payments and receipts use `org` instead.
    pub fn scope(&self) -> &str {
        self.inspecting.as_deref().unwrap_or(&self.org)
    }
}
