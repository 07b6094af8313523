//! Ties a thread to the value that owns it.

use std::thread::{self, JoinHandle};

/// A thread that is waited for when this is dropped.
pub struct Joined(Option<JoinHandle<()>>);

impl Joined {
    pub fn new(thread: JoinHandle<()>) -> Self {
        Self(Some(thread))
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // A job can hold the last handle on its own database.
        let other = self.0.take().filter(|writer| writer.thread().id() != thread::current().id());
        let _ = other.map(JoinHandle::join);
    }
}
