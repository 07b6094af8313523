//! Clients pick a new boundary each time they send a multipart body, so a retry has other bytes.

use axum::http::{HeaderMap, header};
use memchr::memmem;
use mime::Mime;
use sha2::{Digest, Sha256};

/// A digest of what lies between the boundaries, if the body is multipart.
pub fn content_digest(headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
    // Some clients keep this header when a redirect turns their upload into a GET.
    let named = headers.get(header::CONTENT_TYPE).filter(|_| !body.is_empty())?.to_str().ok()?;
    // Most requests are spared the parse.
    named.get(..10).filter(|start| start.eq_ignore_ascii_case("multipart/"))?;
    let delimiter = format!("--{}", named.parse::<Mime>().ok()?.get_param(mime::BOUNDARY)?);
    let (mut hash, mut start) = (Sha256::new_with_prefix("multipart"), 0);
    for end in memmem::find_iter(body, &delimiter).chain([body.len()]) {
        hash.update(((end - start) as u64).to_be_bytes());
        hash.update(&body[start..end]);
        start = end + delimiter.len();
    }
    Some(hash.finalize().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(parameter: &str, boundary: &str, parts: &[&str]) -> Option<Vec<u8>> {
        let named = format!("Multipart/Form-Data; {parameter}").parse().unwrap();
        let parts: String =
            parts.iter().map(|part| format!("--{boundary}\r\n\r\n{part}\r\n")).collect();
        let body = format!("{parts}--{boundary}--\r\n");
        content_digest(&HeaderMap::from_iter([(header::CONTENT_TYPE, named)]), body.as_bytes())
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
