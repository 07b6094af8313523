//! Host names that the operator has given to listings. Every path on one belongs to its listing.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::Request,
    http::{HeaderValue, Uri, header},
};
use farebox_kit::Context;
use farebox_plane::{FindSiteRequest, Marketplace, listing_path};

pub struct Sites {
    marketplace: Arc<dyn Marketplace>,
    public: Uri,
}

impl Sites {
    pub fn new(context: &Context) -> Self {
        Self {
            marketplace: context.peers.marketplace.clone(),
            public: context.public_url.parse().unwrap_or_default(),
        }
    }

    /// Points a request for a site at its listing, and returns the site's authority and origin.
    ///
    /// If the marketplace does not answer, the request stays as it is, and so reaches no upstream.
    pub async fn enter(&self, request: &mut Request) -> Option<(HeaderValue, HeaderValue)> {
        let authority = request.headers().get(header::HOST)?.to_str().ok()?;
        let host = authority.split(':').next()?.trim_end_matches('.');
        let own = self.public.host().is_some_and(|own| own.eq_ignore_ascii_case(host));
        if own || !host.contains('.') || host.parse::<IpAddr>().is_ok() {
            return None;
        }
        let host = host.to_ascii_lowercase();
        let listing = self
            .marketplace
            .find_site(FindSiteRequest { host: host.clone() })
            .await
            .ok()?
            .listing?;
        let target = request
            .uri()
            .path_and_query()
            .map(|target| target.as_str())
            .filter(|target| target.starts_with('/'))?;
        *request.uri_mut() = (listing_path(&listing) + target).parse().ok()?;
        // Only the name comes from the request. The scheme and the port are the deployment's.
        let authority = self.public.port().map_or(host.clone(), |port| format!("{host}:{port}"));
        Some((
            authority.parse().ok()?,
            format!("{}://{authority}", self.public.scheme_str()?).parse().ok()?,
        ))
    }
}
