//! Serves operations over HTTP.

use std::sync::Arc;

use axum::{
    Json, RequestPartsExt, Router,
    body::Body,
    extract::{RawPathParams, Request},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use serde_json::{Map, Value};

use super::{Access, Field, Operation};
use crate::{
    ApiError, identity,
    limits::{Caller, hold_body},
};

/// The routes of an app's operations.
pub fn routes<S: Send + Sync + 'static>(state: &Arc<S>, operations: Vec<Operation<S>>) -> Router {
    let mut router = Router::new();
    for operation in operations {
        let path = operation.spec.path;
        let method =
            MethodFilter::try_from(operation.spec.method.clone()).unwrap_or(MethodFilter::POST);
        let route =
            Arc::new(Route { fields: operation.spec.fields(), state: state.clone(), operation });
        router = router.route(path, on(method, async move |request| route.serve(request).await));
    }
    router
        .fallback(async || ApiError::not_found("route"))
        .method_not_allowed_fallback(async || wrong_method())
}

/// The answer to a method that a route does not take.
pub fn wrong_method() -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        "this route takes other methods",
    )
}

struct Route<S> {
    operation: Operation<S>,
    fields: Vec<Field>,
    state: Arc<S>,
}

impl<S: Send + Sync + 'static> Route<S> {
    async fn serve(&self, mut request: Request) -> Result<Response, ApiError> {
        let wallet =
            self.operation.spec.for_wallets.then(|| identity::wallet(request.headers())).flatten();
        let mut principal =
            self.operation.authorize(request.extensions_mut().remove().or(wallet))?;
        if self.operation.spec.access == Access::Public {
            // The console has named its visitor's.
            principal.client.get_or_insert_with(|| identity::client(request.headers(), true));
        }
        let (mut head, body) = request.into_parts();
        let input = self.input(&mut head, body).await?;
        let output = (self.operation.handler)(self.state.clone(), principal, input);
        let answer = async {
            Ok(([(header::CACHE_CONTROL, "no-store")], Json(output.await?)).into_response())
        };
        match self.operation.spec.is_browsing.then(|| Caller::of(&head)).flatten() {
            Some(caller) => caller.browse(answer).await?,
            None => answer.await,
        }
    }

    /// Gathers the body, the query and the path into one object.
    async fn input(&self, head: &mut Parts, body: Body) -> Result<Value, ApiError> {
        let path: RawPathParams =
            head.extract().await.map_err(|_| ApiError::invalid("the path is not UTF-8"))?;
        let mut input = match self.operation.spec.has_body() {
            true => object(&hold_body(head, body, self.operation.max_body_bytes).await?)?,
            false => Map::new(),
        };
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        for (name, text) in query.chain(path.iter().map(|(name, text)| (name.into(), text.into())))
        {
            let field = self.fields.iter().find(|field| field.name == name);
            let value = field.map_or_else(|| Value::from(&*text), |field| field.value_of(&text));
            if input.insert(name.to_string(), value).is_some() {
                return Err(ApiError::invalid(format!("{name}: is given more than once")));
            }
        }
        Ok(Value::Object(input))
    }
}

fn object(body: &[u8]) -> Result<Map<String, Value>, ApiError> {
    if body.is_empty() {
        return Ok(Map::new());
    }
    match farebox_wire::json::parse_document(
        body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body),
    ) {
        Ok(Value::Object(members)) => Ok(members),
        Ok(_) => Err(ApiError::invalid("the body must be a JSON object")),
        Err(error) => Err(ApiError::invalid(format!("the body is not valid JSON: {error}"))),
    }
}
