//! A service in another process.

use std::{path::Path, time::Duration};

use axum::http::uri::PathAndQuery;
use tonic::{
    Request, Status,
    client::Grpc,
    metadata::AsciiMetadataValue,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus,
};
use tonic_prost::ProstCodec;

use crate::{Unavailable, serve::TOKEN};

/// Long enough for a payment to settle on a chain.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_EVERY: Duration = Duration::from_secs(10);

/// A gRPC client that implements every service's trait. It connects on first use, and again after
/// a failure. Every call has a deadline, and no call is retried.
#[derive(Clone)]
pub struct Remote {
    app: &'static str,
    channel: Channel,
    deadline: Duration,
    token: Option<AsciiMetadataValue>,
}

impl Remote {
    /// The rail behind a Unix socket: `run/plane.sock` in a data folder.
    pub fn unix(socket: &Path) -> Result<Self, Unavailable> {
        Ok(Self::new(
            Endpoint::from_shared(format!("unix:{}", socket.display())).map_err(misconfigured)?,
        ))
    }

    /// The rail at an `https` URL, whose certificate chains to `ca_pem`.
    pub fn tls(url: &str, ca_pem: &[u8], token: &str) -> Result<Self, Unavailable> {
        if !url.starts_with("https://") {
            return Err(misconfigured("the plane's URL must start with https://"));
        }
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca_pem));
        let endpoint =
            Endpoint::from_shared(url.to_owned()).and_then(|endpoint| endpoint.tls_config(tls));
        let token = Some(token.trim().parse().map_err(misconfigured)?);
        Ok(Self { token, ..Self::new(endpoint.map_err(misconfigured)?) })
    }

    fn new(endpoint: Endpoint) -> Self {
        // Pings find a connection that has died silently, which deadlines alone would keep using.
        let endpoint =
            endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_EVERY);
        Self {
            app: "x402",
            channel: endpoint.connect_lazy(),
            deadline: DEFAULT_DEADLINE,
            token: None,
        }
    }

    /// Names the app in errors, when it is not the rail.
    pub fn named(self, app: &'static str) -> Self {
        Self { app, ..self }
    }

    /// Changes the deadline of each call from 60 seconds.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Asks the standard gRPC health service.
    pub async fn is_healthy(&self) -> bool {
        let request = Request::new(HealthCheckRequest::default());
        let reply: Result<HealthCheckResponse, _> =
            self.call("/grpc.health.v1.Health/Check", request).await;
        reply.is_ok_and(|reply| reply.status() == ServingStatus::Serving)
    }

    pub(crate) async fn call<In, Out>(
        &self,
        path: &'static str,
        mut request: Request<In>,
    ) -> Result<Out, Unavailable>
    where
        In: prost::Message + 'static,
        Out: prost::Message + Default + 'static,
    {
        if let Some(token) = &self.token {
            request.metadata_mut().insert(TOKEN, token.clone());
        }
        crate::trace::inject(request.metadata_mut().as_mut());
        let mut grpc = Grpc::new(self.channel.clone());
        let call = async {
            grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            grpc.unary(request, PathAndQuery::from_static(path), ProstCodec::default()).await
        };
        // Giving up resets the stream, which is how the server learns of the deadline.
        match tokio::time::timeout(self.deadline, call).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) => Err(Unavailable::new(self.app, status.message())),
            Err(_) => {
                Err(Unavailable::new(self.app, format!("no answer within {:?}", self.deadline)))
            }
        }
    }
}

fn misconfigured(cause: impl std::fmt::Display) -> Unavailable {
    Unavailable::new("x402", cause)
}
