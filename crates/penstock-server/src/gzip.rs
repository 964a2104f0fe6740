//! Inflating a request's body.
//!
//! It is inflated twice, first only to count it. So a bomb takes no memory, and any other body waits
//! for just what it needs. Both passes are off the runtime's threads, since a few bytes can be much
//! work.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use penstock::{Error, Reservation, Result};

/// The most that gzip makes of this many bytes, when they cannot be compressed.
pub(crate) fn most_compressed_bytes(bytes: usize) -> usize {
    bytes + bytes / 64 + 1024
}

/// The inflated size, or one more than `limit` if it is over that.
pub(crate) async fn measure(compressed: Bytes, limit: usize) -> Result<usize> {
    off_the_runtime(move || {
        let mut inflated = MultiGzDecoder::new(&*compressed).take(limit as u64 + 1);
        Ok(io::copy(&mut inflated, &mut io::sink())? as usize)
    })
    .await
}

/// The work holds the memory, since it goes on if the client hangs up.
pub(crate) async fn inflate(
    compressed: Bytes,
    size: usize,
    memory: Reservation,
) -> Result<(Bytes, Reservation)> {
    off_the_runtime(move || {
        let mut bytes = vec![0; size];
        MultiGzDecoder::new(&*compressed).read_exact(&mut bytes)?;
        Ok((bytes.into(), memory))
    })
    .await
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    let done = done.map_err(|error| Error::unavailable(format!("cannot inflate: {error}")))?;
    done.map_err(|error| Error::invalid(format!("the body is not valid gzip: {error}")))
}
