//! Reading a body that anybody may have sent, within a share of memory and a deadline.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use penstock_core::api::{self, ErrorKind};
use tokio::time::timeout;

use super::signature::Headers;
use crate::base::budget::Budget;
use crate::base::error::{Error, Result};
use crate::base::fair_pool::{FairPool, Holder, Permit};
use crate::base::intake::WAIT_LIMIT;

/// A body this small costs less than its connection does, and takes nothing from the pool. So a
/// source whose share is taken up by strangers still receives most of its provider's events.
const UNCOUNTED_BYTES: usize = 16 << 10;
/// A whole body has this long, and a second more for each MiB that it may have.
const DEADLINE: Duration = Duration::from_secs(10);
/// The longest wait for a body's next bytes. It is less than a body waits for memory, so one that
/// waits outlasts those that have stalled.
const STALL_LIMIT: Duration = Duration::from_secs(3);

pub(crate) struct Bodies {
    /// Taken as bytes arrive, so that to announce a large body takes nothing from others.
    by_parts: Arc<FairPool>,
    /// The most that `by_parts` can give at once.
    largest_part: usize,
    /// Bodies that grow could each wait for what the others hold. So one that finds no room may take
    /// all that it can need from here, and never waits again.
    whole: Arc<FairPool>,
    max_bytes: usize,
}

impl Bodies {
    pub fn new(budget: Budget, max_bytes: usize) -> Self {
        let size = budget.ingest_bytes();
        Self {
            by_parts: FairPool::new(size, size / 4),
            largest_part: size / 2,
            // A source that holds all it can must leave room for another's largest message.
            whole: FairPool::new(2 * max_bytes, 0),
            max_bytes,
        }
    }

    /// The permits are to be held for as long as the bytes are.
    pub(super) async fn read(
        &self,
        source: Holder,
        headers: Headers<'_>,
        body: impl Stream<Item = api::Result<Bytes>>,
    ) -> Result<(Bytes, Vec<Permit>)> {
        refuse_codings(headers)?;
        let announced = headers.first(&["content-length"]).and_then(|it| it.parse().ok());
        let most_bytes = announced.unwrap_or(self.max_bytes);
        if most_bytes > self.max_bytes {
            return Err(too_large(self.max_bytes));
        }
        let deadline = DEADLINE + Duration::from_secs(most_bytes as u64 >> 20);
        timeout(deadline, self.collect(source, most_bytes, body)).await.unwrap_or_else(|_| {
            Err(Error::invalid(format!("the body did not arrive within {} s", deadline.as_secs())))
        })
    }

    async fn collect(
        &self,
        source: Holder,
        most_bytes: usize,
        body: impl Stream<Item = api::Result<Bytes>>,
    ) -> Result<(Bytes, Vec<Permit>)> {
        let mut body = pin!(body);
        let mut bytes = Vec::new();
        let mut memory = Booking::default();
        while let Some(piece) = timeout(STALL_LIMIT, body.next()).await.map_err(|_| stalled())? {
            let piece = piece?;
            let length = bytes.len() + piece.len();
            if length > most_bytes {
                return Err(too_large(most_bytes));
            }
            if length > UNCOUNTED_BYTES.max(memory.bytes) {
                let growing = self.grow(&mut memory, source, length, most_bytes);
                timeout(WAIT_LIMIT, growing).await.map_err(|_| no_room())?;
                bytes.reserve_exact(memory.bytes - bytes.len());
            }
            bytes.extend_from_slice(&piece);
        }
        Ok((bytes.into(), memory.permits))
    }

    /// Waits until a booking covers `length`.
    async fn grow(&self, memory: &mut Booking, source: Holder, length: usize, most_bytes: usize) {
        // A quarter to spare keeps the copying in proportion to the body.
        let wanted = (length + length / 4).min(most_bytes);
        let more = wanted - memory.bytes;
        tokio::select! {
            biased;
            part = Arc::clone(&self.by_parts).take(source, more), if more <= self.largest_part => {
                memory.permits.push(part);
                memory.bytes = wanted;
            }
            whole = Arc::clone(&self.whole).take(source, most_bytes) => {
                *memory = Booking { permits: vec![whole], bytes: most_bytes };
            }
        }
    }
}

/// The memory that one body holds.
#[derive(Default)]
struct Booking {
    permits: Vec<Permit>,
    bytes: usize,
}

/// A signature is over the bytes as they were sent, and they would be stored as if they were plain.
fn refuse_codings(headers: Headers<'_>) -> Result<()> {
    let codings = |name| {
        let listed = headers.all(name).flat_map(|value| value.split(',')).map(str::trim_ascii);
        Vec::from_iter(listed.filter(|coding| !coding.is_empty()).map(str::to_ascii_lowercase))
    };
    if codings("content-encoding").iter().any(|coding| coding != "identity") {
        return Err(Error::invalid("a source takes no Content-Encoding: send the body as it is"));
    }
    let transfer = codings("transfer-encoding");
    if !transfer.is_empty() && transfer != ["chunked"] {
        return Err(Error::invalid("a source takes no Transfer-Encoding but chunked"));
    }
    Ok(())
}

fn too_large(limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the body is over the limit of {limit} bytes"))
}

fn stalled() -> Error {
    Error::invalid(format!("no more of the body arrived for {} s", STALL_LIMIT.as_secs()))
}

fn no_room() -> Error {
    Error::new(ErrorKind::Overloaded, "this source's memory is taken up by other requests")
}
