//! Sends spans to an OpenTelemetry collector, over OTLP/HTTP.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use axum::{
    body::Bytes,
    http::{Request, Response},
};
use farebox_kit::{outbound, tls};
use farebox_plane::trace;
use opentelemetry::{global::BoxedTracer, trace::TracerProvider};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracerProvider},
};
use reqwest::Url;
use tokio::runtime::Handle;

const SEND_LIMIT: Duration = Duration::from_secs(5);

/// The exporter calls it from a thread of its own, outside the runtime.
#[derive(Debug)]
struct Sender(reqwest::Client, Handle);

#[async_trait]
impl HttpClient for Sender {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, request) = (self.0.clone(), request.try_into()?);
        let sent =
            self.1.spawn(async move { client.execute(request).await?.error_for_status() }).await?;
        if let Err(error) = &sent {
            tracing::warn!(cause = %outbound::root_cause(error), "spans were not sent to the collector");
        }
        Ok(Response::builder().status(sent?.status()).body(Bytes::new())?)
    }
}

pub fn export(collector: &Url, sample: f64, service: &str) -> Result<SdkTracerProvider> {
    let mut client =
        reqwest::Client::builder().tls_backend_preconfigured(tls::client()?).timeout(SEND_LIMIT);
    if outbound::is_local(collector) {
        client = client.no_proxy();
    }
    let root = collector.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
    let exporter = SpanExporter::builder()
        .with_http()
        .with_endpoint(format!("{root}/v1/traces"))
        .with_http_client(Sender(client.build()?, Handle::current()))
        .build()?;
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(sample))))
        .with_resource(Resource::builder().with_service_name(service.to_owned()).build())
        .build();
    trace::enable(
        BoxedTracer::new(Box::new(provider.tracer("farebox"))),
        TraceContextPropagator::new(),
    );
    Ok(provider)
}
