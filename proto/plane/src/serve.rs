//! The server side of gRPC, as axum routes.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::Response,
    routing::{MethodRouter, post},
};
use tonic::{Status, server::Grpc};
pub use tonic_health::ServingStatus;
use tonic_prost::ProstCodec;
use tonic_reflection::server::{Builder, Error};

use crate::Unavailable;

/// The metadata that carries the plane's token over TCP.
pub const TOKEN: &str = "farebox-plane-token";

const DESCRIPTORS: &[u8] = include_bytes!("generated/descriptors.bin");

pub(crate) fn unary<S, In, Out, F>(
    service: &Arc<S>,
    call: impl Fn(Arc<S>, tonic::Request<In>) -> F + Copy + Send + Sync + 'static,
) -> MethodRouter
where
    S: ?Sized + Send + Sync + 'static,
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
    F: Future<Output = Result<Out, Unavailable>> + Send + 'static,
{
    let service = service.clone();
    post(async move |request: Request| {
        let method = tower::service_fn(move |request| {
            let reply = call(service.clone(), request);
            async move {
                reply
                    .await
                    .map(tonic::Response::new)
                    .map_err(|outage| Status::unavailable(outage.cause))
            }
        });
        Grpc::new(ProstCodec::<Out, In>::default()).unary(method, request).await.map(Body::new)
    })
}

/// The standard health and reflection services, for a socket that serves `service`.
pub fn health_and_reflection(
    service: Option<&str>,
) -> Result<(tonic_health::server::HealthReporter, Router), Error> {
    health_and_reflection_of(service.as_slice())
}

/// The same, for a socket with several services.
#[doc(hidden)]
pub fn health_and_reflection_of(
    services: &[&str],
) -> Result<(tonic_health::server::HealthReporter, Router), Error> {
    let reflection = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        services
            .iter()
            .copied()
            .chain(["grpc.health.v1.Health"])
            .fold(builder, Builder::with_service_name)
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = Router::new()
        .route_service("/grpc.health.v1.Health/Check", health)
        .route_service("/grpc.reflection.v1.ServerReflection/{method}", reflection().build_v1()?)
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection().build_v1alpha()?,
        );
    Ok((reporter, routes))
}

/// The answer to a caller without the plane's token.
pub fn unauthenticated() -> Response {
    Status::unauthenticated(format!("send the plane's token as {TOKEN}")).into_http()
}
