//! The web pages at `/console`, rendered on the server, with no script.
//!
//! It keeps nothing. A page calls other apps' operations as the signed-in key, so it can show and
//! change only what that key could over the API.

mod chart;
mod form;
mod layout;
mod pages;
mod session;
mod visit;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Router,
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
}

#[async_trait]
impl App for ConsoleApp {
    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let context = &Arc::new(context.clone());
        let routes = Router::new()
            .route("/console", page(context, Open::ToAll, pages::catalogue))
            .route("/console/", get(async || Redirect::permanent("/console")))
            .route(session::SIGN_IN, page(context, Open::ToAll, pages::sign_in))
            .route("/console/sign-out", route(context, MethodFilter::POST, session::sign_out))
            .route("/console/selling", page(context, Open::SignedIn, pages::selling))
            .route("/console/listings", page(context, Open::SignedIn, pages::listings))
            .route("/console/buying", page(context, Open::SignedIn, pages::buying))
            .route("/console/receipts", page(context, Open::SignedIn, pages::receipts))
            .route("/console/receipts/{id}", page(context, Open::SignedIn, pages::receipt))
            .route("/console/statement.csv", route(context, MethodFilter::GET, pages::statement))
            .route(identity::HEALTH_PAGE, page(context, Open::SignedIn, pages::admin))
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

/// A page's forms post back to it. One that is refused is shown again, with what was typed.
fn page<F>(context: &Arc<Context>, open: Open, render: fn(Visit) -> F) -> MethodRouter
where
    F: Future<Output = Result<Page, ApiError>> + Send + 'static,
{
    route(context, MethodFilter::GET.or(MethodFilter::POST), move |mut visit: Visit| async move {
        if open == Open::SignedIn && visit.caller.is_none() {
            return Ok(Redirect::to(session::SIGN_IN).into_response());
        }
        if let Some(response) = visit.submit().await {
            return Ok(response);
        }
        Ok(render(visit.clone()).await?.respond(&visit))
    })
}
