//! The gateway follows no redirect. It points one within the upstream back at the listing, and
//! refuses to send a buyer to a private address, or a buyer's key to another site.

use axum::{
    http::{HeaderValue, Method, StatusCode, header},
    response::Response,
};
use farebox_kit::{
    ApiError,
    outbound::{Forbidden, Outbound},
};
use url::{Position, Url};

use crate::{Route, target};

/// `method` and `asked` are the request that the upstream has answered.
pub async fn relocate(
    outbound: &Outbound,
    route: &Route,
    (method, asked): (Method, &str),
    response: &mut Response,
) -> Result<(), ApiError> {
    let location = response.headers().get(header::LOCATION);
    let Some(location) = location.map(|location| String::from_utf8_lossy(location.as_bytes()))
    else {
        return Ok(());
    };
    let Some((asked, to)) = Url::parse(asked).ok().and_then(|asked| {
        let to = asked.join(&location).ok()?;
        Some((asked, to))
    }) else {
        return Ok(());
    };
    let redirects = response.status().is_redirection();
    // After a 302 or a 303 the work may be done, and the buyer comes back with a GET.
    let repeats =
        redirects && (method == Method::GET || !matches!(response.status().as_u16(), 302 | 303));
    if repeats && to != asked && to[Position::BeforeHost..] == asked[Position::BeforeHost..] {
        let message = format!("the upstream wants {}://, and is listed without it", to.scheme());
        return Err(ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", message));
    }
    if let Some(public) = in_public(route, &to) {
        if let Ok(public) = HeaderValue::try_from(public) {
            response.headers_mut().insert(header::LOCATION, public);
        }
    } else if let Some(host) = to.host_str().filter(|_| redirects)
        && outbound.guard().resolve(host).await.is_err_and(|error| error.is::<Forbidden>())
    {
        return Err(Forbidden.into());
    } else if redirects && route.had_key {
        if repeats {
            let message = "the upstream redirects to another site, which would be sent your \
                           Farebox-Key; pay from a linked address, without that header";
            return Err(ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", message));
        }
        // The work is done, so the buyer is told where its result is and is not sent there.
        if let Some(to) = response.headers_mut().remove(header::LOCATION) {
            response.headers_mut().insert(header::CONTENT_LOCATION, to);
        }
    }
    Ok(())
}

/// The listing's URL for `to`, if that is on its upstream.
///
/// An upstream that believes `X-Forwarded-Proto` writes our scheme before its own host, and one
/// that believes `X-Forwarded-Host` writes our host before its own path.
fn in_public(route: &Route, to: &Url) -> Option<String> {
    let (upstream, public) = (Url::parse(&route.upstream.url).ok()?, Url::parse(&route.url).ok()?);
    let is_on = |url: &Url| (url.host(), url.port()) == (to.host(), to.port());
    let path = &to[Position::BeforePath..];
    if is_on(&public) && !route.on_site && target::listing(path).is_some() {
        return Some(to.to_string());
    }
    let rest =
        target::below(upstream.path(), path).filter(|_| is_on(&upstream) || is_on(&public))?;
    Some(format!("{}{rest}", route.url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_comes_back_to_the_listing_however_the_upstream_spells_its_origin() {
        let route = Route::between("https://pay.example/r/id", "http://10.0.0.1:8000/v1/");
        for (to, expected) in [
            ("http://10.0.0.1:8000/v1/items/?a=1", Some("https://pay.example/r/id/items/?a=1")),
            ("https://10.0.0.1:8000/v1/items/", Some("https://pay.example/r/id/items/")),
            ("https://pay.example/v1/items/", Some("https://pay.example/r/id/items/")),
            ("https://pay.example/r/other/v1", Some("https://pay.example/r/other/v1")),
            ("http://10.0.0.1:8000/v10", None),
            ("http://10.0.0.1:9000/v1/items/", None),
            ("https://files.example/v1/items/", None),
        ] {
            assert_eq!(in_public(&route, &to.parse().unwrap()).as_deref(), expected, "{to}");
        }
    }
}
