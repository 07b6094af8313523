//! The SDK's HTTP client, without the stream on which a server may speak unasked. A session here
//! lasts for one call, and servers log an error when that stream is opened and closed at once.

use std::{collections::HashMap, sync::Arc};

use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use sse_stream::{Sse, SseStream};

use crate::{CallMemory, MAX_RESULT_BYTES, Progress};

/// The largest answer to anything but a call or a listing of tools.
const MAX_HANDSHAKE_BYTES: usize = 256 * 1024;

type Headers = HashMap<HeaderName, HeaderValue>;
type Answer<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub struct OnlyAnswers(pub reqwest::Client, pub CallMemory, pub Progress);

impl OnlyAnswers {
    /// Posts a call as the SDK would, and counts its result's memory while that arrives.
    async fn post_call(
        &self,
        uri: &str,
        call: &ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        headers: Headers,
    ) -> Answer<StreamableHttpPostResponse> {
        let request = self.0.post(uri).headers(headers.into_iter().collect()).json(call);
        let request = request.header(header::ACCEPT, "text/event-stream, application/json");
        let in_session =
            session.iter().fold(request, |request, id| request.header("mcp-session-id", &**id));
        let answer = in_session.send().await?;
        let kind = answer.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_stream =
            kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream"));
        let unusable = || StreamableHttpError::UnexpectedServerResponse("no result".into());
        match answer.status() {
            status if status.is_success() && is_stream => {
                let events = SseStream::from_bytes_stream(self.1.count(answer.bytes_stream()));
                let progress = self.2.clone();
                let events = events
                    .inspect_ok(move |event| progress.look_at(event.data.as_deref().unwrap_or("")));
                Ok(StreamableHttpPostResponse::Sse(events.boxed(), None))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(unusable()),
            status => {
                let body = self.1.read(answer.bytes_stream()).await.map_err(|_| unusable())?;
                match serde_json::from_slice(&body).map_err(|_| unusable())? {
                    error @ ServerJsonRpcMessage::Error(_) => {
                        Ok(StreamableHttpPostResponse::Json(error, None))
                    }
                    result if status.is_success() => {
                        Ok(StreamableHttpPostResponse::Json(result, None))
                    }
                    _ => Err(unusable()),
                }
            }
        }
    }
}

impl StreamableHttpClient for OnlyAnswers {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Answer<StreamableHttpPostResponse> {
        let asked =
            if let ClientJsonRpcMessage::Request(it) = &message { Some(&it.request) } else { None };
        let max_bytes = match asked {
            Some(ClientRequest::CallToolRequest(_)) => {
                return self.post_call(&uri, &message, session, headers).await;
            }
            Some(ClientRequest::ListToolsRequest(_)) => MAX_RESULT_BYTES,
            _ => MAX_HANDSHAKE_BYTES,
        };
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_json_response_size, limits.max_sse_event_size) = (max_bytes, max_bytes);
        self.0.post_message_with_response_limits(uri, message, session, auth, headers, limits).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Answer<()> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        resume_after: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Answer<BoxStream<'static, Result<Sse, sse_stream::Error>>> {
        if resume_after.is_none() {
            return Err(StreamableHttpError::ServerDoesNotSupportSse);
        }
        self.0
            .get_stream_with_max_sse_event_size(
                uri,
                session,
                resume_after,
                auth,
                headers,
                MAX_RESULT_BYTES,
            )
            .await
    }
}
