//! Keeps a large upload on disk while its payment is checked, and then streams it to the upstream.

use std::{
    io,
    path::PathBuf,
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes},
    http::request::Parts,
};
use farebox_kit::{
    ApiError,
    limits::{Digests, Share, Upload},
    settle::Purchase,
};
use futures_util::StreamExt;
use http_body::{Frame, SizeHint};
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
};
use tokio_util::io::ReaderStream;

const PIECE_BYTES: usize = 64 * 1024;
/// Uploads leave this much of the disk to the books, and look at it this often.
const MIN_FREE_BYTES: u64 = 256 * 1024 * 1024;
const LOOK_EVERY_BYTES: usize = 4 * 1024 * 1024;

fn no_room(cause: io::Error) -> ApiError {
    tracing::warn!(%cause, "an upload cannot be kept on disk");
    ApiError::unavailable("there is no room for an upload now; nothing was charged")
}

/// Reads `upload` into a file in `folder` that has no name, so that not even a crash leaves it behind.
pub async fn spool(
    folder: PathBuf,
    head: Box<Parts>,
    mut upload: Upload,
    mut share: Share,
) -> Result<Purchase, ApiError> {
    let mut digests = Digests::new(&head.headers);
    match write(folder, &mut upload, &mut digests, &mut share).await {
        Ok(file) => {
            let (pieces, left_bytes) =
                (ReaderStream::with_capacity(file, PIECE_BYTES), share.amount());
            Ok(Purchase::streamed(
                head,
                Body::new(Spooled { pieces, left_bytes, _share: share }),
                digests,
            ))
        }
        Err(error) => {
            upload.discard();
            Err(error)
        }
    }
}

async fn write(
    folder: PathBuf,
    upload: &mut Upload,
    digests: &mut Digests,
    share: &mut Share,
) -> Result<File, ApiError> {
    drop(share.another().take(upload.least_bytes())?);
    let create = tokio::task::spawn_blocking(|| tempfile::tempfile_in(folder));
    let mut file = File::from(create.await.map_err(io::Error::other).flatten().map_err(no_room)?);
    let mut look_at = 0;
    while let Some(piece) = upload.next_piece().await? {
        if share.amount() >= look_at {
            check_free(&file).map_err(no_room)?;
            look_at += LOOK_EVERY_BYTES;
        }
        share.grow(piece.len())?;
        digests.update(&piece);
        file.write_all(&piece).await.map_err(no_room)?;
    }
    file.flush().await.and(file.rewind().await).map_err(no_room)?;
    Ok(file)
}

fn check_free(file: &File) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(file)?;
    let is_full = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES;
    if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

struct Spooled {
    pieces: ReaderStream<File>,
    left_bytes: usize,
    _share: Share,
}

impl http_body::Body for Spooled {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = ready!(self.pieces.poll_next_unpin(cx)).transpose()?;
        self.left_bytes = self.left_bytes.saturating_sub(piece.as_ref().map_or(0, Bytes::len));
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    /// Many servers take no body without its length.
    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left_bytes as u64)
    }
}
