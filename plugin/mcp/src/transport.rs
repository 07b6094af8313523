//! The SDK's HTTP client, without the stream on which a server may speak unasked. A session here
//! lasts for one call, and servers log an error when that stream is opened and closed at once.

use std::{collections::HashMap, sync::Arc};

use axum::http::{HeaderName, HeaderValue};
use futures_util::stream::BoxStream;
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::streamable_http_client::{
        StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use sse_stream::Sse;

use crate::MAX_RESULT_BYTES;

type Headers = HashMap<HeaderName, HeaderValue>;
type Answer<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub struct OnlyAnswers(pub reqwest::Client);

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
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_json_response_size, limits.max_sse_event_size) =
            (MAX_RESULT_BYTES, MAX_RESULT_BYTES);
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
