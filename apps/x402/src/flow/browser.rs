//! Answers a browser, which sends its credential again with every request to a listing.

use farebox_plane::rail::Outcome;

use super::Flow;
use crate::claim::{
    error::{FlowError, Invalid},
    request::PaymentRequest,
};

impl Flow {
    /// A credential that has been used is as good as none, so the visitor is offered the price.
    pub(super) async fn answer_browser(
        &self,
        request: &PaymentRequest,
        decided: Result<Outcome, FlowError>,
    ) -> Outcome {
        let decided = match decided {
            Err(error) if error.is_used_up() => self.challenge(request, None).await,
            // A bill's own app answers its repeats.
            Ok(Outcome::Replay(replay)) if replay.answer.is_none() && request.bill.is_none() => {
                self.challenge(request, Some(Invalid::not_kept())).await
            }
            other => other,
        };
        decided.unwrap_or_else(|error| {
            let mut refusal = error.into_refusal();
            refusal.rendering = self.ways.dialects.of(&request.carrier).show(request, &refusal);
            Outcome::Refusal(refusal)
        })
    }
}
