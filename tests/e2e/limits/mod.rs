//! One caller floods the server, and the others are served. `tests/bench/speed/floods` has the same
//! floods at their full size, with their timing.

mod bodies;
mod calls;
mod catalogue;
mod connections;
mod kept;

use futures_util::future::join_all;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::*;

const MIB: usize = 1024 * 1024;

async fn limited(limits: &str) -> Market {
    Market::watched(&format!("[limits]\n{limits}")).await
}

fn paying(m: &Market, payment: &Payment) -> String {
    let key = m.buyer.api.key.as_ref().unwrap();
    format!("authorization: Bearer {key}\r\npayment-signature: {}\r\n", payment.header())
}

/// Checks that a connection's answer is a refusal that names `limit`.
async fn is_refused(socket: &mut TcpStream, limit: &str) {
    let (status, body) = read_answer(socket).await.unwrap();
    let body = String::from_utf8(body).unwrap();
    assert!(status == 503 && body.contains(&format!("limits.{limit} of")), "{status} {body}");
}

async fn status(mut socket: TcpStream) -> Option<u16> {
    Some(read_answer(&mut socket).await?.0)
}
