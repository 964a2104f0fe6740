//! Idle HTTP/1.1 connections.
//!
//! The pool never sends a request, because only its caller knows whether one may be sent twice.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Channel, Either, Full};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// The most that is buffered of a reply, and so the largest head.
const BUFFER_BYTES: usize = 128 << 10;
const MOST_HEADERS: usize = 1000;

/// A request's body, which is all there or comes in pieces.
pub(crate) type Body = Either<Full<Bytes>, Channel<Bytes>>;

/// Dropping it closes its socket, even in the middle of a request.
pub(crate) struct Connection {
    pub sender: SendRequest<Body>,
    /// Its place under a limit on idle connections, if its owner has one.
    pub idle_permit: Option<OwnedSemaphorePermit>,
    pub opened_at: Instant,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> hyper::Result<Self> {
        // A receiver that has done its work must not get the message again for an untidy head.
        let handshake = Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .max_headers(MOST_HEADERS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(stream));
        let (mut sender, driver) = handshake.await?;
        let _task = AbortOnDropHandle::new(tokio::spawn(driver));
        sender.ready().await?;
        Ok(Self { sender, idle_permit: None, opened_at: Instant::now(), _task })
    }
}

struct Idle<Peer> {
    peer: Peer,
    connection: Connection,
    until: Instant,
}

impl<Peer> Idle<Peer> {
    fn is_usable(&self) -> bool {
        Instant::now() < self.until && !self.connection.sender.is_closed()
    }
}

/// A connection is handed out only for a peer equal to the one that it was kept for.
pub(crate) struct Pool<Peer> {
    /// The last used is last, and is taken first, so that spare ones grow old and are closed.
    idle: Mutex<Vec<Idle<Peer>>>,
    /// It runs only while there is something to sweep, and changes only while `idle` is locked.
    sweeper: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl<Peer: PartialEq + Send + 'static> Pool<Peer> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { idle: Mutex::default(), sweeper: Mutex::default() })
    }

    pub fn take(&self, peer: &Peer) -> Option<Connection> {
        let mut idle = self.idle.lock();
        loop {
            let last = idle.iter().rposition(|it| it.peer == *peer)?;
            let found = idle.remove(last);
            if found.is_usable() {
                return Some(found.connection);
            }
        }
    }

    /// Closes every connection.
    #[cfg(feature = "webhooks")]
    pub fn clear(&self) {
        self.idle.lock().clear();
    }

    /// Keeps a connection, which will not be handed out once `idle_time` has passed.
    pub fn put(self: &Arc<Self>, peer: Peer, connection: Connection, idle_time: Duration) {
        let mut idle = self.idle.lock();
        idle.push(Idle { peer, connection, until: Instant::now() + idle_time });
        let start = || AbortOnDropHandle::new(tokio::spawn(sweep(Arc::downgrade(self))));
        self.sweeper.lock().get_or_insert_with(start);
    }
}

async fn sweep<Peer>(pool: Weak<Pool<Peer>>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.idle.lock();
        idle.retain(Idle::is_usable);
        if idle.is_empty() {
            (*idle, *pool.sweeper.lock()) = Default::default();
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, DuplexStream, duplex};

    use super::*;

    const IDLE_TIME: Duration = Duration::from_secs(3);

    /// Keeps a new connection for a peer, and returns the peer's end of it.
    async fn keep(pool: &Arc<Pool<char>>, peer: char) -> DuplexStream {
        let (ours, theirs) = duplex(64);
        pool.put(peer, Connection::over(ours).await.unwrap(), IDLE_TIME);
        theirs
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_only_for_its_own_peer_and_its_idle_time() {
        let pool = Pool::new();
        let _ends = [keep(&pool, 'a').await, keep(&pool, 'b').await];
        assert!(pool.take(&'c').is_none());
        assert!(pool.take(&'a').is_some());
        assert!(pool.take(&'a').is_none());
        tokio::time::advance(IDLE_TIME).await;
        assert!(pool.take(&'b').is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_nobody_asks_for_is_closed() {
        let pool = Pool::new();
        let mut theirs = keep(&pool, 'a').await;
        let read = tokio::time::timeout(2 * SWEEP_EVERY, theirs.read(&mut [0])).await;
        assert_eq!(read.unwrap().unwrap(), 0);
    }
}
