//! The one door: it resolves who is calling, drops what a caller could forge, and picks the app.

use std::{fmt::Write, net::IpAddr, pin::pin, sync::Arc};

use axum::{
    Router,
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, Uri, header},
    response::{IntoResponse, Response},
};
use farebox_enforce::internal::client_address;
use farebox_kit::{
    ApiError, Config, Context, Settle, cors, identity, outbound::remove_hop_headers,
};
use farebox_plane::{
    FindOrgRequest, Iam, ResolveReply, ResolveRequest,
    trace::{self, Parent},
};
use tower::ServiceExt;

use crate::{
    mount::{Apps, Place},
    reference,
    sites::Sites,
    status,
};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

pub struct Edge {
    apps: Arc<Apps>,
    own_routes: Router,
    iam: Arc<dyn Iam>,
    sites: Sites,
    /// Reports the deliveries of apps that run as children.
    deliveries: Settle,
    config: Arc<Config>,
    /// `X-Forwarded-Proto` and `X-Forwarded-Host`, from `public_url` and never from `Host`.
    origin: Vec<(HeaderName, HeaderValue)>,
}

impl Edge {
    pub fn new(context: &Context, apps: Arc<Apps>, deliveries: Settle) -> Self {
        let public: Uri = context.public_url.parse().unwrap_or_default();
        let origin = [
            ("x-forwarded-proto", public.scheme_str()),
            ("x-forwarded-host", public.authority().map(|a| a.as_str())),
        ];
        let origin = origin
            .into_iter()
            .filter_map(|(name, value)| Some((HeaderName::from_static(name), value?.parse().ok()?)))
            .collect();
        Self {
            own_routes: status::routes(&apps, context.peers.clone())
                .merge(reference::routes(&context.public_url)),
            apps,
            iam: context.peers.iam.clone(),
            sites: Sites::new(context),
            deliveries,
            config: context.config.clone(),
            origin,
        }
    }

    pub async fn handle(self: Arc<Self>, peer: IpAddr, request: Request) -> Response {
        cors::allow_any_origin(request, async |request| {
            self.dispatch(peer, request).await.into_response()
        })
        .await
    }

    async fn dispatch(&self, peer: IpAddr, mut request: Request) -> Result<Response, ApiError> {
        let site = self.sites.enter(&mut request).await;
        // The host's own routes need no key, so that they answer while `iam` is down.
        let Some(app) = self.apps.owner(request.uri().path()) else {
            return Ok(Box::pin(self.own_routes.clone().oneshot(request)).await.into_response());
        };
        // Anyone else could have every one of their requests traced.
        let parent =
            if self.is_trusted(peer) { Parent::of(request.headers()) } else { Parent::default() };
        let method = request.method().clone();
        let serve = async {
            let ResolveReply { principal, wallet } = self.resolve(request.headers()).await?;
            if principal.is_some() || wallet.is_some() {
                remove_api_key(request.headers_mut());
            }
            if let Some(principal) = principal {
                request.extensions_mut().insert(principal);
            }
            self.vouch_for(peer, request.headers_mut());
            if request.uri().path() == identity::HEALTH_PAGE {
                request
                    .headers_mut()
                    .extend(status::header(&self.apps).map(|apps| (identity::APPS, apps)));
            }
            if let Some(wallet) = wallet.and_then(|wallet| wallet.try_into().ok()) {
                request.headers_mut().insert(identity::WALLET, wallet);
            }
            if let Some((host, origin)) = site {
                request.headers_mut().extend([
                    (HeaderName::from_static("x-forwarded-host"), host),
                    (identity::SITE, origin),
                ]);
            }
            let mut response = app.serve(request).await;
            if let Place::Child(_) = app.place {
                response = self.deliveries.take_over(response);
            }
            trace::note("http.response.status_code", response.status().as_str());
            Ok::<_, ApiError>(response)
        };
        let response = parent.start(app.row.name, pin!(serve)).await?;
        // The path and the query can hold a buyer's secrets, so neither is logged.
        tracing::debug!(app = app.row.name, %method, status = response.status().as_u16(), "request");
        Ok(response)
    }

    async fn resolve(&self, headers: &HeaderMap) -> Result<ResolveReply, ApiError> {
        let Some(api_key) = identity::api_key(headers)? else { return Ok(ResolveReply::default()) };
        let mut resolved = self.iam.resolve(ResolveRequest { api_key: api_key.to_owned() }).await?;
        let Some(principal) = &mut resolved.principal else {
            return if resolved.wallet.is_some() { Ok(resolved) } else { Err(identity::bad_key()) };
        };
        if let Some(org) = headers.get(identity::ORG_ID).filter(|_| principal.super_admin) {
            let org = String::from_utf8_lossy(org.as_bytes()).into_owned();
            if !self.iam.find_org(FindOrgRequest { org: org.clone() }).await?.exists {
                return Err(ApiError::invalid("X-Org-Id: no org has this id"));
            }
            principal.inspecting = Some(org);
        }
        Ok(resolved)
    }

    fn is_trusted(&self, hop: IpAddr) -> bool {
        self.config.trusted_proxies.iter().any(|proxy| proxy.contains(hop))
    }

    /// Leaves only the identity and forwarding headers that an app can believe.
    fn vouch_for(&self, peer: IpAddr, headers: &mut HeaderMap) {
        remove_hop_headers(headers);
        headers.reserve(2 + self.origin.len());
        let trusted = self.is_trusted(peer);
        identity::remove_headers(headers, |name| {
            let forwarding =
                name.starts_with("x-forwarded-") || name == "forwarded" || name == "x-real-ip";
            identity::is_identity_header(name) || forwarding && !trusted
        });
        let before = headers.get_all(FORWARDED_FOR).iter().filter_map(|hops| hops.to_str().ok());
        let peer = peer.to_canonical();
        let mut hops = before.fold(String::with_capacity(64), |all, hops| all + hops + ", ");
        let _ = write!(hops, "{peer}");
        let client = client_address(peer, headers, &|hop| self.is_trusted(hop));
        for (name, value) in [(FORWARDED_FOR, hops), (identity::CLIENT, client)] {
            if let Ok(value) = HeaderValue::try_from(value) {
                headers.insert(name, value);
            }
        }
        let proxied = headers
            .get_all("x-forwarded-proto")
            .iter()
            .next_back()
            .and_then(|hops| hops.to_str().ok()?.rsplit(',').next());
        if proxied
            .map_or(self.config.tls.is_some(), |scheme| scheme.trim().eq_ignore_ascii_case("https"))
        {
            headers.insert(identity::SECURE, HeaderValue::from_static("1"));
        }
        for (name, value) in &self.origin {
            headers.entry(name).or_insert_with(|| value.clone());
        }
    }
}

/// A `Payment` credential beside the key stays.
fn remove_api_key(headers: &mut HeaderMap) {
    let is_payment = |field: &&HeaderValue| {
        field.to_str().is_ok_and(|field| farebox_wire::payment_auth::token_in(field).is_some())
    };
    let kept: Vec<_> =
        headers.get_all(header::AUTHORIZATION).iter().filter(is_payment).cloned().collect();
    headers.remove(header::AUTHORIZATION);
    headers.extend(kept.into_iter().map(|field| (header::AUTHORIZATION, field)));
}
