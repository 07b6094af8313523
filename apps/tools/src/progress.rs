//! Answers a call as a stream of events: the tool's progress, and then its result.

use axum::{
    body::{Body, Bytes},
    response::{IntoResponse, Response},
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, PollNext},
};
use rmcp::model::ProgressNotificationParam;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

/// `token` is the buyer's `progressToken`. An answer that comes before any report is sent as it is.
pub async fn stream(
    token: Value,
    mut reports: Receiver<ProgressNotificationParam>,
    answer: impl Future<Output = Response> + Send + 'static,
) -> Response {
    let mut answer = answer.boxed();
    let first = tokio::select! {
        biased;
        Some(first) = reports.recv() => first,
        answer = &mut answer => return answer,
    };
    let report = move |report: ProgressNotificationParam| {
        let mut params = json!({"progressToken": token, "progress": report.progress});
        report.total.into_iter().for_each(|total| params["total"] = total.into());
        report.message.into_iter().for_each(|message| params["message"] = message.into());
        let notification =
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        (Body::from(notification.to_string()), false)
    };
    let reports =
        stream::iter([first]).chain(stream::poll_fn(move |cx| reports.poll_recv(cx))).map(report);
    let result = answer.map(|answer| (answer.into_body(), true)).into_stream();
    // Reports that are waiting go first, and nothing follows the result.
    let messages =
        stream::select_with_strategy(reports, result, |(): &mut ()| PollNext::Left).boxed();
    let messages = stream::unfold(Some(messages), async |messages| {
        let mut messages = messages?;
        let (message, is_last) = messages.next().await?;
        Some((message, (!is_last).then_some(messages)))
    });
    let text = |text: &'static str| stream::iter([Ok::<_, axum::Error>(Bytes::from(text))]);
    let events = messages.flat_map(move |message| {
        text("event: message\ndata: ").chain(message.into_data_stream()).chain(text("\n\n"))
    });
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(events)).into_response()
}
