//! Runs a tool on its publisher's MCP server or HTTP endpoint.

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, header},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_kit::{
    ApiError, Paid,
    outbound::{self, HELLO},
};
use farebox_mcp::{CallMemory, Progress, slash};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::{Tools, paid::Call};

impl Tools {
    pub async fn run(&self, call: Call, paid: Option<Paid>) -> Result<CallToolResult, ApiError> {
        let _place = call.place.begin(paid.is_some())?;
        let upstream = call.tool.upstream.unwrap_or_default();
        if upstream.url == HELLO {
            return Ok(CallToolResult::structured(outbound::hello(paid.as_ref())));
        }
        // None of the buyer's other headers, and none of its `_meta`, go further.
        let passed = call
            .head
            .headers
            .iter()
            .filter(|(name, _)| *name == header::VIA || *name == "x-forwarded-for");
        let mut headers: HeaderMap =
            passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        outbound::vouch(&mut headers, &upstream, paid.as_ref())?;
        let memory = call.head.extensions.get::<CallMemory>().cloned().unwrap_or_default();
        match call.tool.upstream_tool {
            Some(tool) => {
                let watching =
                    (memory, call.head.extensions.get::<Progress>().cloned().unwrap_or_default());
                self.mcp
                    .call(&upstream.url, headers, tool, call.arguments, watching)
                    .await
                    .map(relayed)
            }
            None => self.post(&upstream.url, headers, call.arguments.into(), &memory).await,
        }
    }

    async fn post(
        &self,
        url: &str,
        mut headers: HeaderMap,
        arguments: Value,
        memory: &CallMemory,
    ) -> Result<CallToolResult, ApiError> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let post = async |url: &str| {
            let mut request = Request::new(Body::from(arguments.to_string()));
            (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers.clone());
            *request.uri_mut() = url.parse().map_err(|_| outbound::failed())?;
            self.outbound.send(request).await
        };
        let mut answer = post(url).await?;
        let location = answer.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
        if answer.status().is_redirection()
            && location.is_some_and(|to| slash::only_toggles(url, to))
        {
            answer = post(&slash::toggled(url)).await?;
        }
        let (head, body) = answer.into_parts();
        let body = memory.read(body.into_data_stream()).await?;
        let kind = head.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let content = content(kind.unwrap_or("application/octet-stream"), &body);
        if !head.status.is_success() {
            let status = ContentBlock::text(format!("the upstream answered {}", head.status));
            return Ok(CallToolResult::error(vec![status, content]));
        }
        let mut result = CallToolResult::success(vec![content]);
        result.structured_content = serde_json::from_slice(&body).ok().filter(Value::is_object);
        Ok(result)
    }
}

fn content(kind: &str, body: &[u8]) -> ContentBlock {
    match str::from_utf8(body) {
        Ok(text) => ContentBlock::text(text),
        Err(_) if kind.starts_with("image/") => ContentBlock::image(STANDARD.encode(body), kind),
        Err(_) => ContentBlock::resource(
            ResourceContents::blob(STANDARD.encode(body), "farebox:answer").with_mime_type(kind),
        ),
    }
}

/// An upstream's result, without what only Farebox may say.
fn relayed(theirs: CallToolResult) -> CallToolResult {
    let mut ours = CallToolResult::success(theirs.content).with_meta(theirs.meta);
    (ours.structured_content, ours.is_error) = (theirs.structured_content, theirs.is_error);
    if let Some(meta) = &mut ours.meta {
        let owners = ["x402/", "org.paymentauth/", "farebox/", "io.modelcontextprotocol/"];
        meta.0.retain(|key, _| !owners.iter().any(|owner| key.starts_with(owner)));
    }
    ours
}
