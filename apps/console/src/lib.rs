//! The web pages at `/console`, rendered on the server, with no script.
//!
//! It keeps nothing. A page calls other apps' operations as the signed-in key, so it can show and
//! change only what that key could over the API.

mod chart;
mod form;
mod layout;
mod names;
mod pages;
mod session;
mod visit;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderName, header},
    middleware::map_response,
    response::{IntoResponse, Redirect, Response},
    routing::{MethodFilter, MethodRouter, get, on},
};
use farebox_kit::{ApiError, App, Context, StartError, Started, identity};

use self::{layout::Page, visit::Visit};

const GUARDS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// The `console` app.
pub struct ConsoleApp;

/// Who may see a page.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    ToAll,
    SignedIn,
    ToOperator,
}

#[async_trait]
impl App for ConsoleApp {
    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let context = &Arc::new(context.clone());
        let routes = Router::new()
            .route("/console", page(context, Open::ToAll, pages::catalogue))
            .route("/console/", get(async || Redirect::permanent("/console")))
            .route(session::SIGN_IN, page(context, Open::ToAll, pages::sign_in))
            .route("/console/sign-up", page(context, Open::ToAll, pages::sign_up))
            .route("/console/sign-out", route(context, MethodFilter::POST, session::sign_out))
            .route("/console/selling", page(context, Open::SignedIn, pages::selling))
            .route("/console/listings", page(context, Open::SignedIn, pages::listings))
            .route("/console/listings/{id}", page(context, Open::SignedIn, pages::listing))
            .route("/console/pay", page(context, Open::SignedIn, pages::pay))
            .route("/console/buying", page(context, Open::SignedIn, pages::buying))
            .route("/console/receipts", page(context, Open::SignedIn, pages::receipts))
            .route("/console/receipts/{id}", page(context, Open::SignedIn, pages::receipt))
            .route(
                "/console/receipts.csv",
                download(context, "get_x402_settlements", "/v1/x402/settlements.csv"),
            )
            // The address that the receipts' CSV first had.
            .route(
                "/console/statement.csv",
                download(context, "get_x402_settlements", "/v1/x402/settlements.csv"),
            )
            .route("/console/statement", page(context, Open::SignedIn, pages::statement))
            .route(
                "/console/statement/rows.csv",
                download(context, "get_ledger_statement", "/v1/ledger/statement.csv"),
            )
            .route(identity::HEALTH_PAGE, page(context, Open::ToOperator, pages::admin))
            .route("/console/admin/orgs", page(context, Open::ToOperator, pages::orgs))
            .route("/console/admin/orgs/{id}", page(context, Open::ToOperator, pages::org))
            .route("/console/admin/audit", page(context, Open::ToOperator, pages::audit))
            .route(
                "/console/style.css",
                asset("text/css; charset=utf-8", include_str!("style.css")),
            )
            .route("/console/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
            .fallback_service(route(context, MethodFilter::GET, async |_| {
                Err(ApiError::not_found("page"))
            }))
            .layer(map_response(async |response: Response| (GUARDS, response)));
        Ok(Started::new(routes, None))
    }
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}

/// Runs `handler` on each visit, and shows an error as a page.
fn route<F>(
    context: &Arc<Context>,
    methods: MethodFilter,
    handler: impl FnOnce(Visit) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter
where
    F: Future<Output = Result<Response, ApiError>> + Send,
{
    let context = context.clone();
    on(methods, async move |request: Request| match Visit::read(context, request).await {
        Ok(visit) => handler(visit.clone())
            .await
            .unwrap_or_else(|error| layout::failure(Some(&visit), &error)),
        Err(error) => layout::failure(None, &error),
    })
}

/// Streams the API's CSV at `path`, which is served by the app that has the operation `beside`.
fn download(context: &Arc<Context>, beside: &'static str, path: &'static str) -> MethodRouter {
    route(context, MethodFilter::GET, move |visit: Visit| async move {
        if visit.caller.is_none() {
            return Ok(Redirect::to(&visit.sign_in_link()).into_response());
        }
        let (caller, target) = (
            visit.for_org(visit.asked("org").unwrap_or_default()).caller,
            visit.link(path, "org", ""),
        );
        visit
            .context
            .operations
            .send(visit.spec(beside)?, caller, &target, Request::new(Body::empty()))
            .await
    })
}

/// A page's forms post back to it. One that is refused is shown again, with what was typed.
fn page<F>(context: &Arc<Context>, open: Open, render: fn(Visit) -> F) -> MethodRouter
where
    F: Future<Output = Result<Page, ApiError>> + Send + 'static,
{
    route(context, MethodFilter::GET.or(MethodFilter::POST), move |mut visit: Visit| async move {
        match (open, &visit.caller) {
            (Open::ToAll, _) => {}
            (_, None) if visit.form.is_some() => {
                return Ok(pages::signed_out(&visit).respond(&visit));
            }
            (_, None) => return Ok(Redirect::to(&visit.sign_in_link()).into_response()),
            (Open::ToOperator, _) if !visit.is_operator() => {
                return Err(ApiError::forbidden(
                    "this page is the operator's; sign in with the key in admin.key",
                ));
            }
            _ => {}
        }
        if visit.form.is_some() {
            let sent = if visit.path == session::SIGN_IN {
                visit.sign_in().await
            } else {
                visit.submit().await
            };
            match sent {
                Ok(response) => return Ok(response),
                Err(error) => visit.refusal = Some(error),
            }
        }
        Ok(render(visit.clone()).await?.respond(&visit))
    })
}
