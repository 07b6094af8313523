//! Where a request's listing is served from, and by what rules.

use axum::http::{HeaderValue, Method, StatusCode, Uri, header, request::Parts, uri::Authority};
use farebox_kit::{ApiError, identity};
use farebox_plane::{FindUpstreamRequest, Upstream, listing_path};

use crate::{Gateway, target};

#[derive(Default)]
pub struct Route {
    /// The listing's id, even if it was asked for by its slug.
    pub listing: String,
    /// Its publisher.
    pub org: String,
    pub upstream: Upstream,
    /// The listing's public URL.
    pub url: String,
    /// The path below it, exactly as it was sent.
    pub rest: String,
    /// It was asked for by a host name of its own.
    pub on_site: bool,
    /// The buyer sent `Farebox-Key`, which clients send again wherever a redirect leads.
    pub had_key: bool,
    pub pass_authorization: bool,
    pub pass_cors: bool,
    pub max_body_bytes: usize,
}

impl Gateway {
    pub async fn route(&self, head: &mut Parts) -> Result<Route, ApiError> {
        check_method(&head.method)?;
        let (name, rest) = target::split(head.uri.path())?;
        let asked = FindUpstreamRequest { listing: name.to_owned() };
        let found = self.context.peers.marketplace.find_upstream(asked).await?;
        let host = || head.headers.get(identity::HOST).or(head.headers.get(header::HOST));
        let service_url = found.service_url.filter(|_| !head.headers.contains_key(identity::SITE));
        if let Some(site) = service_url.and_then(|url| behind_proxy(&url, host()?)) {
            identity::put_on_site(&mut head.headers, site);
        }
        let site = head.headers.get(identity::SITE).and_then(|site| site.to_str().ok());
        let config = &self.context.config;
        let own_max = found.max_body_bytes.map(|max| (max as usize).min(config.max_upload_bytes));
        Ok(Route {
            upstream: found.upstream.ok_or_else(|| ApiError::not_found("listing"))?,
            listing: found.listing,
            org: found.org,
            url: site
                .map_or_else(|| self.context.public_url.clone() + &listing_path(name), Into::into),
            rest: rest.to_owned(),
            on_site: site.is_some(),
            had_key: head.headers.contains_key(identity::HAD_KEY),
            pass_authorization: found.pass_authorization,
            pass_cors: found.pass_cors,
            max_body_bytes: own_max.unwrap_or(config.max_body_bytes),
        })
    }
}

/// The authority and the URL of the listing's own site, if the request came by the host of the
/// `service_url` at which the operator has put the listing.
fn behind_proxy(service_url: &str, host: &HeaderValue) -> Option<(HeaderValue, HeaderValue)> {
    let (url, host) =
        (service_url.parse::<Uri>().ok()?, Authority::try_from(host.as_bytes()).ok()?);
    let own = url.authority().filter(|own| own.host().eq_ignore_ascii_case(host.host()))?;
    Some((own.as_str().parse().ok()?, service_url.trim_end_matches('/').parse().ok()?))
}

/// TRACE would echo the publisher's secret header to the buyer.
fn check_method(method: &Method) -> Result<(), ApiError> {
    if ["TRACE", "TRACK", "CONNECT"].iter().any(|name| method.as_str().eq_ignore_ascii_case(name)) {
        let message = "this method is not forwarded";
        return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message));
    }
    Ok(())
}

#[cfg(test)]
impl Route {
    pub fn between(public: &str, upstream: &str) -> Self {
        let upstream = Upstream { url: upstream.into(), ..Upstream::default() };
        Self { upstream, url: public.into(), on_site: !public.contains("/r/"), ..Self::default() }
    }
}
