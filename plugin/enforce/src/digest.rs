//! The digests that tie a payment to a request's body. They are made a piece at a time.
//!
//! Clients pick a new boundary each time they send a multipart body, so a retry has other bytes.
//! Such a body gets a second digest, of what lies between its boundaries.

use axum::http::{HeaderMap, header};
use memchr::memmem;
use mime::Mime;
use sha2::{Digest, Sha256};

/// How much of a multipart body is copied at once, to be searched.
const WINDOW_BYTES: usize = 64 * 1024;

/// The digests of what has been seen of a body.
#[derive(Clone)]
pub struct Digests {
    body: Sha256,
    parts: Option<Box<Parts>>,
    is_empty: bool,
}

#[derive(Clone)]
struct Parts {
    delimiter: String,
    hash: Sha256,
    /// The last bytes, which may be the start of a delimiter.
    undecided: Vec<u8>,
    part_bytes: u64,
}

fn delimiter(headers: &HeaderMap) -> Option<String> {
    let named = headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
    // Most requests are spared the parse.
    named.get(..10).filter(|start| start.eq_ignore_ascii_case("multipart/"))?;
    Some(format!("--{}", named.parse::<Mime>().ok()?.get_param(mime::BOUNDARY)?))
}

impl Digests {
    /// For the body of a request with these headers.
    pub fn new(headers: &HeaderMap) -> Self {
        let parts = delimiter(headers).map(|delimiter| {
            let hash = Sha256::new_with_prefix("multipart");
            Box::new(Parts { delimiter, hash, undecided: Vec::new(), part_bytes: 0 })
        });
        Self { body: Sha256::new(), parts, is_empty: true }
    }

    pub(crate) fn of(headers: &HeaderMap, body: &[u8]) -> Self {
        let mut digests = Self::new(headers);
        digests.update(body);
        digests
    }

    /// Takes in the next piece.
    pub fn update(&mut self, data: &[u8]) {
        self.is_empty &= data.is_empty();
        self.body.update(data);
        if let Some(parts) = &mut self.parts {
            data.chunks(WINDOW_BYTES).for_each(|window| parts.update(window));
        }
    }

    /// The digest of the body, and of its content if it is multipart.
    pub fn finish(self) -> (Vec<u8>, Option<Vec<u8>>) {
        // Some clients keep their `Content-Type` when a redirect turns an upload into a GET.
        let parts = self.parts.filter(|_| !self.is_empty);
        (self.body.finalize().to_vec(), parts.map(|parts| parts.finish()))
    }
}

impl Parts {
    fn update(&mut self, data: &[u8]) {
        let mut window = std::mem::take(&mut self.undecided);
        window.extend_from_slice(data);
        let mut rest = &window[..];
        while let Some(at) = memmem::find(rest, self.delimiter.as_bytes()) {
            self.end_part(&rest[..at]);
            rest = &rest[at + self.delimiter.len()..];
        }
        let (decided, undecided) = rest.split_at(rest.len().saturating_sub(self.delimiter.len()));
        self.hash.update(decided);
        self.part_bytes += decided.len() as u64;
        self.undecided = undecided.to_vec();
    }

    /// Each part is followed by its length, so that no two lists of parts hash alike.
    fn end_part(&mut self, last: &[u8]) {
        self.hash.update(last);
        self.hash.update((std::mem::take(&mut self.part_bytes) + last.len() as u64).to_be_bytes());
    }

    fn finish(mut self) -> Vec<u8> {
        let last = std::mem::take(&mut self.undecided);
        self.end_part(&last);
        self.hash.finalize().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It also checks that the result is the same however the body is cut up.
    fn digest(parameter: &str, boundary: &str, parts: &[&str]) -> Option<Vec<u8>> {
        let named = format!("Multipart/Form-Data; {parameter}").parse().unwrap();
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, named)]);
        let parts: String =
            parts.iter().map(|part| format!("--{boundary}\r\n\r\n{part}\r\n")).collect();
        let body = format!("{parts}--{boundary}--\r\n");
        let whole = Digests::of(&headers, body.as_bytes()).finish();
        for size in 1..body.len() {
            let mut digests = Digests::new(&headers);
            body.as_bytes().chunks(size).for_each(|piece| digests.update(piece));
            assert_eq!(digests.finish(), whole, "in pieces of {size}");
        }
        whole.1
    }

    #[test]
    fn the_boundary_does_not_count_and_the_parts_do() {
        let first = digest("boundary=----one", "----one", &["a", "b"]);
        assert!(first.is_some());
        assert_eq!(first, digest("charset=utf-8; boundary=\"Two=2\"", "Two=2", &["a", "b"]));
        assert_ne!(first, digest("boundary=x", "x", &["a", "c"]));
        assert_ne!(first, digest("boundary=x", "x", &["ab"]));
        assert_eq!(digest("charset=utf-8", "x", &["a"]), None);
    }
}
