//! Carries an upgraded connection as a request's body and its answer's, so that it passes between our
//! processes as any other exchange does. It is internal to Farebox.

use std::{pin::pin, time::Duration};

use axum::body::{Body, Bytes};
use futures_util::future::select;
use http_body_util::{
    BodyExt,
    channel::{Channel, Sender},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const PIECE_BYTES: usize = 16 * 1024;
/// Once one direction has ended, the other has this long to finish.
const LINGER: Duration = Duration::from_secs(2);

/// A body, and the way to write it.
pub fn channel() -> (Sender<Bytes>, Body) {
    let (sender, body) = Channel::new(2);
    (sender, Body::new(body))
}

/// Writes `inbound` to the connection, and sends what it reads to `outbound`, until either ends.
pub async fn pipe(upgrade: OnUpgrade, mut inbound: Body, mut outbound: Sender<Bytes>) {
    let Ok(connection) = upgrade.await else { return };
    let (mut reader, mut writer) = tokio::io::split(TokioIo::new(connection));
    let write = pin!(async move {
        while let Some(Ok(frame)) = inbound.frame().await {
            let data = frame.into_data().unwrap_or_default();
            if writer.write_all(&data).await.and(writer.flush().await).is_err() {
                return;
            }
        }
        let _ = writer.shutdown().await;
    });
    let read = pin!(async move {
        let mut piece = vec![0; PIECE_BYTES];
        while let Ok(length @ 1..) = reader.read(&mut piece).await {
            if outbound.send_data(Bytes::copy_from_slice(&piece[..length])).await.is_err() {
                return;
            }
        }
    });
    let other = select(write, read).await.factor_first().1;
    let _ = tokio::time::timeout(LINGER, other).await;
}
