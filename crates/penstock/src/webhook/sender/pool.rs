//! An endpoint's idle connections.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// With a sweep's delay, this is under the minute after which many load balancers drop one.
const IDLE_TIME: Duration = Duration::from_secs(45);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// The most that is buffered of a reply, and so the largest head.
const BUFFER_BYTES: usize = 128 << 10;
/// A connection is kept only if the rest of its reply is within these bounds.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIME: Duration = Duration::from_secs(1);
const DRAINS_AT_ONCE: usize = 256;

/// Dropping it closes its socket, even in the middle of a request.
pub(super) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> hyper::Result<Self> {
        let handshake = Builder::new().max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream));
        let (mut sender, driver) = handshake.await?;
        let _task = AbortOnDropHandle::new(tokio::spawn(driver));
        sender.ready().await?;
        Ok(Self { sender, _task })
    }
}

pub(super) struct Pool {
    /// The last used is last, and is taken first, so that spare ones grow old and are closed.
    idle: Mutex<Vec<(Connection, Instant)>>,
    drains: Arc<Semaphore>,
    sweeper: OnceLock<AbortOnDropHandle<()>>,
}

impl Default for Pool {
    fn default() -> Self {
        let drains = Arc::new(Semaphore::new(DRAINS_AT_ONCE));
        Self { idle: Mutex::default(), drains, sweeper: OnceLock::new() }
    }
}

impl Pool {
    pub fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop()).map(|(it, _)| it).find(|it| !it.sender.is_closed())
    }

    pub fn put(self: &Arc<Self>, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
        let start = || AbortOnDropHandle::new(tokio::spawn(sweep(Arc::downgrade(self))));
        self.sweeper.get_or_init(start);
    }

    /// Takes a connection back once the rest of its reply has come. The caller does not wait.
    pub fn recycle(self: &Arc<Self>, connection: Connection, rest: Incoming) {
        let mut drained = Box::pin(drain(connection, rest));
        match drained.as_mut().now_or_never() {
            Some(Some(connection)) => self.put(connection),
            Some(None) => {}
            None => {
                let Ok(permit) = Arc::clone(&self.drains).try_acquire_owned() else { return };
                let pool = Arc::clone(self);
                tokio::spawn(async move {
                    if let Ok(Some(connection)) = tokio::time::timeout(DRAIN_TIME, drained).await {
                        pool.put(connection);
                    }
                    drop(permit);
                });
            }
        }
    }
}

async fn drain(mut connection: Connection, mut rest: Incoming) -> Option<Connection> {
    let mut room = DRAIN_BYTES;
    while let Some(frame) = rest.frame().await {
        room = room.checked_sub(frame.ok()?.data_ref().map_or(0, Bytes::len))?;
    }
    connection.sender.ready().await.ok()?;
    Some(connection)
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle
            .lock()
            .retain(|(it, since)| since.elapsed() < IDLE_TIME && !it.sender.is_closed());
    }
}
