//! A tool's reports of its progress, on their way from its server to the buyer.

use rmcp::model::ProgressNotificationParam;
use serde::Deserialize;
use tokio::sync::mpsc;

/// A buyer who falls this far behind misses the next reports.
const MAX_WAITING: usize = 16;
/// A larger report is dropped.
const MAX_BYTES: usize = 4096;

/// Where reports go. The default drops them.
#[derive(Clone, Default)]
pub struct Progress(Option<mpsc::Sender<ProgressNotificationParam>>);

#[derive(Deserialize)]
struct Notification {
    method: String,
    params: ProgressNotificationParam,
}

impl Progress {
    pub fn channel() -> (Self, mpsc::Receiver<ProgressNotificationParam>) {
        let (sender, reports) = mpsc::channel(MAX_WAITING);
        (Self(Some(sender)), reports)
    }

    /// Passes on a message of the server's if it is a report.
    pub(crate) fn look_at(&self, message: &str) {
        if let Some(buyer) = self.0.as_ref().filter(|_| message.len() <= MAX_BYTES)
            && let Ok(Notification { method, params }) = serde_json::from_str(message)
            && method == "notifications/progress"
        {
            let _ = buyer.try_send(params);
        }
    }
}
