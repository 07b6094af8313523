//! URLs as people type them, in a config or a listing.

use url::Url;

const MAX_URL_BYTES: usize = 1024;

/// Reads an `http` or `https` URL.
pub fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(url.ok_or("must be a URL that starts with http:// or https://")?)
}

/// Reads an `http` or `https` URL that other paths are appended to.
pub fn base_url(text: &str) -> Result<Url, String> {
    let url = http_url(text)?;
    if url.query().is_some() || url.fragment().is_some() || url.authority().contains('@') {
        return Err("must have no user name, query or fragment".into());
    }
    if url.as_str().len() > MAX_URL_BYTES || url.as_str().parse::<axum::http::Uri>().is_err() {
        return Err(format!("must be a plain URL of at most {MAX_URL_BYTES} bytes"));
    }
    Ok(url)
}
