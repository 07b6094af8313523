//! Metrics and traces. Both are off unless the config asks, and both are for the whole process.

pub mod metrics;
mod traces;

use anyhow::Result;
use farebox_kit::Context;
use opentelemetry_sdk::trace::SdkTracerProvider;

/// What must be flushed before the process ends.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// `service` names the process in traces.
    pub fn start(context: &Context, service: &str) -> Result<Self> {
        let config = &context.config.telemetry;
        if config.metrics_listen.is_some() {
            metrics::record(context);
        }
        config
            .otlp
            .as_ref()
            .map(|collector| traces::export(collector, config.sample, service))
            .transpose()
            .map(Self)
    }

    pub async fn flush(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.force_flush()).await;
        }
    }
}
