//! Spans, and their passage from one process to the next. Until the host calls [`enable`], each
//! function here costs one branch.
//!
//! A span has a name and no buyer's data.

use std::{borrow::Cow, sync::OnceLock};

use axum::http::HeaderMap;
use futures_util::future::{BoxFuture, Either};
pub use opentelemetry::trace::SpanKind;
use opentelemetry::{
    Context, KeyValue,
    global::BoxedTracer,
    propagation::TextMapPropagator,
    trace::{FutureExt, TraceContextExt, Tracer},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};

static TRACING: OnceLock<(BoxedTracer, Box<dyn TextMapPropagator + Send + Sync>)> = OnceLock::new();

/// `F`, or `F` inside a span.
pub type Traced<'a, F> = Either<F, BoxFuture<'a, <F as Future>::Output>>;

/// Turns tracing on for this process.
pub fn enable(tracer: BoxedTracer, propagator: impl TextMapPropagator + Send + Sync + 'static) {
    let _ = TRACING.set((tracer, Box::new(propagator)));
}

/// The span that a request's `traceparent` names, if any.
#[derive(Default)]
pub struct Parent(Option<Context>);

impl Parent {
    /// Reads `traceparent`. There is no parent while tracing is off, or if the header is invalid.
    pub fn of(headers: &HeaderMap) -> Self {
        let extracted = TRACING.get().map(|(_, format)| {
            format.extract_with_context(&Context::new(), &HeaderExtractor(headers))
        });
        Self(extracted.filter(|parent| parent.span().span_context().is_valid()))
    }

    /// Serves a request from outside. Without a parent it starts a trace.
    pub fn start<'a, F: Future + Send + 'a>(self, name: &'static str, work: F) -> Traced<'a, F> {
        within(
            TRACING.get().map(|_| self.0.unwrap_or_default()),
            name.into(),
            SpanKind::Server,
            work,
        )
    }

    /// Serves a request on the plane. Without a parent it is not traced.
    pub fn resume<'a, F: Future + Send + 'a>(
        self,
        name: impl Into<Cow<'static, str>>,
        work: F,
    ) -> Traced<'a, F> {
        within(self.0, name.into(), SpanKind::Server, work)
    }
}

fn current() -> Option<Context> {
    TRACING.get().map(|_| Context::current()).filter(Context::has_active_span)
}

/// Runs a step of the request that is being traced, if one is.
pub fn step<'a, F: Future + Send + 'a>(name: &'static str, work: F) -> Traced<'a, F> {
    within(current(), name.into(), SpanKind::Internal, work)
}

fn within<'a, F: Future + Send + 'a>(
    parent: Option<Context>,
    name: Cow<'static, str>,
    kind: SpanKind,
    work: F,
) -> Traced<'a, F> {
    let Some(((tracer, _), parent)) = TRACING.get().zip(parent) else { return Either::Left(work) };
    let context = parent
        .with_span(tracer.span_builder(name).with_kind(kind).start_with_context(tracer, &parent));
    Either::Right(Box::pin(async move {
        let output = work.with_context(context.clone()).await;
        context.span().end();
        output
    }))
}

/// Says something of the current span.
pub fn note(key: &'static str, value: &str) {
    current().inspect(|context| context.span().set_attribute(KeyValue::new(key, value.to_owned())));
}

/// Names the current span in a request that is about to leave.
pub fn inject(headers: &mut HeaderMap) {
    if let Some(((_, format), context)) = TRACING.get().zip(current()) {
        format.inject_context(&context, &mut HeaderInjector(headers));
    }
}
