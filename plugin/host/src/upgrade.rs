//! The buyer's end of a WebSocket. The gateway sees it as a request and an answer with long bodies.

use axum::{
    body::Bytes,
    extract::Request,
    http::{HeaderValue, Method, StatusCode, header},
    response::Response,
};
use farebox_kit::{identity, tunnel};
use http_body_util::channel::Sender;
use hyper::upgrade::OnUpgrade;
use tokio_util::sync::CancellationToken;

const WEBSOCKET: HeaderValue = HeaderValue::from_static("websocket");

pub struct Upgrade {
    connection: OnUpgrade,
    to_app: Sender<Bytes>,
}

impl Upgrade {
    pub fn is_asked(request: &Request) -> bool {
        let protocol = request.headers().get(header::UPGRADE);
        request.method() == Method::GET
            && protocol.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
    }

    /// Makes what the buyer will send on the socket the request's body.
    pub fn begin(request: &mut Request) -> Option<Self> {
        let (connection, (to_app, body)) = (request.extensions_mut().remove()?, tunnel::channel());
        *request.body_mut() = body;
        request.headers_mut().remove(header::CONTENT_LENGTH);
        request.headers_mut().insert(identity::UPGRADE, WEBSOCKET);
        Some(Self { connection, to_app })
    }

    /// If the gateway has opened the socket, answers 101 and carries it until it ends or we are `closing`.
    pub fn finish(self, mut answer: Response, closing: CancellationToken) -> Response {
        if answer.headers_mut().remove(identity::UPGRADE).is_some() {
            let pipe =
                tunnel::pipe(self.connection, std::mem::take(answer.body_mut()), self.to_app);
            tokio::spawn(closing.run_until_cancelled_owned(pipe));
            *answer.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
            answer.headers_mut().insert(header::UPGRADE, WEBSOCKET);
        }
        answer
    }
}
