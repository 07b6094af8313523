//! A 402 while it is being put together, and what may be added to it if there is room.

use farebox_plane::rail::{Header, Rendering};
use serde_json::Value;

use super::keys::Live;
use crate::claim::{Claim, quote::Quote, request::PaymentRequest};

/// Many proxies and clients read no more of an answer's head.
const MAX_HEAD_BYTES: usize = 8 * 1024;
/// The status line, a refused settlement, and the headers that a page and the edge add.
const OTHER_HEAD_BYTES: usize = 960;

/// A 402 that dialects are adding to.
pub struct Draft<'a> {
    pub request: &'a PaymentRequest,
    pub quote: &'a Quote,
    /// Why the request's payment was invalid, if it had one.
    pub error: Option<&'a str>,
    /// The client named the ways that it can pay.
    pub is_listed: bool,
    /// The JSON for `PAYMENT-REQUIRED`. Its last member is `extensions`.
    pub payment_required: String,
    pub headers: Vec<Header>,
    /// A body, with its `Content-Type`, to send in place of the usual one.
    pub body: Option<Rendering>,
    /// More members for the usual body, each after a comma.
    pub members: Vec<u8>,
}

/// What goes beside x402's own challenge and receipt: an extension, or the same terms in other words.
pub trait Supplement: Send + Sync {
    /// It must keep within [`Draft::room`].
    fn add_to_challenge(&self, draft: &mut Draft<'_>, keys: &Live);

    /// `response` is the JSON for `PAYMENT-RESPONSE`.
    fn add_to_receipt(&self, _: &PaymentRequest, _: &Claim, _response: &mut String) {}
}

/// What a header takes of a head.
pub fn head_bytes(header: &Header) -> usize {
    header.name.len() + header.value.len() + ": \r\n".len()
}

fn in_base64(bytes: usize) -> usize {
    bytes.div_ceil(3) * 4
}

impl Draft<'_> {
    /// How many more bytes of headers it can take.
    pub fn room(&self) -> usize {
        if self.request.is_for_tool() {
            return usize::MAX;
        }
        let used = in_base64(self.payment_required.len())
            + self.headers.iter().map(head_bytes).sum::<usize>();
        (MAX_HEAD_BYTES - OTHER_HEAD_BYTES).saturating_sub(used)
    }

    /// Adds an extension to `PAYMENT-REQUIRED`. False if there is no room for it.
    pub fn extend(&mut self, name: &str, extension: &Value) -> bool {
        let member = format!(r#","{name}":{extension}"#);
        let fits = in_base64(member.len()) <= self.room();
        if let Some(end) = self.payment_required.len().checked_sub("}}".len()).filter(|_| fits) {
            self.payment_required.insert_str(end, &member);
        }
        fits
    }
}
