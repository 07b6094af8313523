//! Carries out a form once, however it comes again: by a double click, a reload, or Back. Going back
//! fetches a new page, so a repeat is known by what it holds and not by a token.

use std::time::Duration;

use farebox_kit::ApiError;
use farebox_plane::FormRequest;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::visit::Visit;

/// The field that makes a repeat a new form, once the visitor has said that they mean it.
pub const AGAIN: &str = "again";
/// Longer than any call takes.
const RUNS_WITHIN_MS: u64 = 11_000;
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub enum Sent {
    Done(Value),
    /// It was done before, and nothing more has been.
    Repeat,
    /// It was sent before, and its outcome is not known.
    Unknown,
}

impl Visit {
    /// It runs in a task of its own, because a double click hangs up on the first request.
    pub async fn call_once(
        &self,
        sender: &str,
        operation: &'static str,
        input: Value,
    ) -> Result<Sent, ApiError> {
        let mut compared = input.clone();
        if compared["ref"].as_str().is_some_and(super::submit::is_our_reference) {
            compared["ref"].take();
        }
        let digest =
            Sha256::digest(json!([sender, operation, compared, self.posted(AGAIN)]).to_string());
        let (visit, form) = (self.clone(), FormRequest { digest: digest.to_vec(), is_done: false });
        let call = self
            .context
            .tasks
            .spawn(async move { visit.call_unless_known(form, operation, input).await });
        call.await.unwrap_or(Ok(Sent::Unknown))
    }

    async fn call_unless_known(
        &self,
        form: FormRequest,
        operation: &str,
        input: Value,
    ) -> Result<Sent, ApiError> {
        let iam = &self.context.peers.iam;
        loop {
            let known = iam.begin_form(form.clone()).await?;
            match known.age_ms {
                None => break,
                Some(_) if known.is_done => return Ok(Sent::Repeat),
                Some(age_ms) if age_ms > RUNS_WITHIN_MS => return Ok(Sent::Unknown),
                Some(_) => tokio::time::sleep(LOOK_EVERY).await,
            }
        }
        let outcome = self.call(operation, input).await;
        // After an outage, or if this is not recorded, a repeat is told that the outcome is unknown.
        if !outcome.as_ref().is_err_and(|error| error.status.is_server_error()) {
            let _ = iam.end_form(FormRequest { is_done: outcome.is_ok(), ..form }).await;
        }
        outcome.map(Sent::Done)
    }
}
