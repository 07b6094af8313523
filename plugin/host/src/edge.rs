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
    ApiError, Config, Context, Settle, cors, identity, outbound::remove_hop_headers, server::Peer,
};
use farebox_plane::{
    Iam, ResolveReply,
    trace::{self, Parent},
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{
    caller::{self, Resolved},
    mount::{Apps, Mounted, Place},
    reference,
    sites::Sites,
    status,
    upgrade::Upgrade,
};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

pub struct Edge {
    apps: Arc<Apps>,
    own_routes: Router,
    iam: Arc<dyn Iam>,
    sites: Sites,
    /// Reports the deliveries of apps that run as children.
    deliveries: Settle,
    closing: CancellationToken,
    config: Arc<Config>,
    /// `X-Forwarded-Proto` and `X-Forwarded-Host`, from `public_url` and never from `Host`.
    origin: Vec<(HeaderName, HeaderValue)>,
}

impl Edge {
    pub fn new(
        context: &Context,
        apps: Arc<Apps>,
        deliveries: Settle,
        closing: CancellationToken,
    ) -> Self {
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
            closing,
            config: context.config.clone(),
            origin,
        }
    }

    pub async fn handle(self: Arc<Self>, peer: Arc<Peer>, mut request: Request) -> Response {
        let site = self.sites.enter(&mut request).await;
        let app = self.apps.owner(request.uri().path());
        let from_a_page = request.headers().contains_key(header::ORIGIN);
        let preflight = cors::preflight(request.method(), request.headers());
        let mut response =
            match (app, preflight.filter(|_| !app.is_some_and(|app| app.row.is_proxy()))) {
                (_, Some(allowed)) => allowed,
                (Some(app), None) => self.dispatch(app, site, &peer, request).await.into_response(),
                // The host's own routes need no key, so that they answer while `iam` is down.
                (None, None) => {
                    Box::pin(self.own_routes.clone().oneshot(request)).await.into_response()
                }
            };
        if response.headers_mut().remove(identity::OWN_CORS).is_none() {
            cors::open(response.headers_mut(), from_a_page);
        }
        response
    }

    /// `site` is the authority and the origin of the host name that the request came by, if any.
    async fn dispatch(
        &self,
        app: &Mounted,
        site: Option<(HeaderValue, HeaderValue)>,
        peer: &Peer,
        mut request: Request,
    ) -> Result<Response, ApiError> {
        // Anyone else could have every one of their requests traced.
        let parent = if peer.is_proxy { Parent::of(request.headers()) } else { Parent::default() };
        let method = request.method().clone();
        let had_key = request.headers().contains_key(identity::KEY);
        let serve = async {
            // The metering app words its own refusals, in the shape of the API that was called.
            let resolved = match request.uri().path().starts_with(identity::MODELS_PATH) {
                true => {
                    Box::pin(caller::resolve_for_model(&*self.iam, request.headers_mut())).await?
                }
                false => Some(caller::resolve(&*self.iam, request.headers_mut()).await?),
            };
            let has_bad_key = resolved.is_none();
            let Resolved { reply: ResolveReply { principal, wallet }, has_foreign_token } =
                resolved.unwrap_or_default();
            if has_foreign_token && !app.row.is_proxy() {
                return Err(identity::bad_key());
            }
            let is_upgrade = app.row.is_proxy() && Upgrade::is_asked(&request);
            if let Some(principal) = principal {
                request.extensions_mut().insert(principal);
            }
            self.vouch_for(peer, request.headers_mut());
            if has_bad_key {
                request.headers_mut().insert(identity::BAD_KEY, HeaderValue::from_static("1"));
            }
            let upgrade = is_upgrade.then(|| Upgrade::begin(&mut request)).flatten();
            if app.row.is_proxy() {
                brief_proxy(app, request.headers_mut(), has_foreign_token, had_key);
            }
            if request.uri().path() == identity::HEALTH_PAGE {
                request
                    .headers_mut()
                    .extend(status::header(&self.apps).map(|apps| (identity::APPS, apps)));
            }
            if let Some(wallet) = wallet.and_then(|wallet| wallet.try_into().ok()) {
                request.headers_mut().insert(identity::WALLET, wallet);
            }
            if let Some(site) = site {
                identity::put_on_site(request.headers_mut(), site);
            }
            let mut response = app.serve(request).await;
            if let Place::Child(_) = app.place {
                response = self.deliveries.take_over(response);
            }
            if let Some(upgrade) = upgrade {
                response = upgrade.finish(response, self.closing.clone());
            }
            trace::note("http.response.status_code", response.status().as_str());
            Ok::<_, ApiError>(response)
        };
        let response = parent.start(app.row.name, pin!(serve)).await?;
        // The path and the query can hold a buyer's secrets, so neither is logged.
        tracing::debug!(app = app.row.name, %method, status = response.status().as_u16(), "request");
        Ok(response)
    }

    /// `X-Forwarded-For` with the proxy added, and the caller that it names.
    fn behind(&self, proxy: IpAddr, headers: &HeaderMap) -> [Option<HeaderValue>; 2] {
        let before = headers.get_all(FORWARDED_FOR).iter().filter_map(|hops| hops.to_str().ok());
        let mut hops = before.fold(String::with_capacity(64), |all, hops| all + hops + ", ");
        let _ = write!(hops, "{proxy}");
        let is_trusted = |hop| self.config.trusted_proxies.iter().any(|proxy| proxy.contains(hop));
        [hops, client_address(proxy, headers, &is_trusted)].map(|text| text.try_into().ok())
    }

    /// Leaves only the identity and forwarding headers that an app can believe.
    fn vouch_for(&self, peer: &Peer, headers: &mut HeaderMap) {
        remove_hop_headers(headers);
        headers.reserve(2 + self.origin.len());
        identity::remove_headers(headers, |name| {
            let forwarding =
                name.starts_with("x-forwarded-") || name == "forwarded" || name == "x-real-ip";
            identity::is_identity_header(name) || forwarding && !peer.is_proxy
        });
        let addresses = match peer.is_proxy {
            true => self.behind(peer.address, headers),
            false => [Some(peer.text.clone()), Some(peer.subscriber.clone())],
        };
        for (name, address) in [FORWARDED_FOR, identity::CLIENT].into_iter().zip(addresses) {
            if let Some(address) = address {
                headers.insert(name, address);
            }
        }
        let proxied = headers
            .get_all(FORWARDED_PROTO)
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

/// Tells the gateway what only a listing's own settings can decide about.
fn brief_proxy(app: &Mounted, headers: &mut HeaderMap, has_foreign_token: bool, had_key: bool) {
    if let Place::Child(_) = app.place {
        headers.extend(headers.get(header::HOST).cloned().map(|host| (identity::HOST, host)));
    }
    for (holds, name) in
        [(has_foreign_token, identity::FOREIGN_TOKEN), (had_key, identity::HAD_KEY)]
    {
        if holds {
            headers.insert(name, HeaderValue::from_static("1"));
        }
    }
}
