//! An endpoint's idle connections, and how one returns to them after a reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::Semaphore;

use crate::outbound::{Connection, Pool};
use crate::webhook::descriptors::IDLE;

/// Under the minute after which many load balancers drop a connection.
const IDLE_TIME: Duration = Duration::from_secs(45);
/// A connection is kept only if the rest of its reply is within these bounds.
const DRAIN_BYTES: usize = 64 << 10;
pub(super) const DRAIN_TIME: Duration = Duration::from_secs(1);
const DRAINS_AT_ONCE: usize = 256;

pub(super) struct EndpointPool {
    idle: Arc<Pool<()>>,
    drains: Arc<Semaphore>,
}

impl Default for EndpointPool {
    fn default() -> Self {
        Self { idle: Pool::new(), drains: Arc::new(Semaphore::new(DRAINS_AT_ONCE)) }
    }
}

impl EndpointPool {
    pub fn take(&self) -> Option<Connection> {
        let mut connection = self.idle.take(&())?;
        connection.idle_permit = None;
        Some(connection)
    }

    pub fn put(&self, connection: Connection) {
        if let Some(connection) = counted_as_idle(connection) {
            self.idle.put((), connection, IDLE_TIME);
        }
    }

    /// Takes a connection back once the rest of its reply has come. The caller does not wait.
    pub fn recycle(self: &Arc<Self>, connection: Connection, rest: Incoming) {
        let Some(connection) = counted_as_idle(connection) else { return };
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

/// Closes the connection if too many are idle.
fn counted_as_idle(mut connection: Connection) -> Option<Connection> {
    if connection.idle_permit.is_none() {
        connection.idle_permit = Some(IDLE.try_acquire().ok()?);
    }
    Some(connection)
}

async fn drain(mut connection: Connection, mut rest: Incoming) -> Option<Connection> {
    let mut room = DRAIN_BYTES;
    while let Some(frame) = rest.frame().await {
        room = room.checked_sub(frame.ok()?.data_ref().map_or(0, Bytes::len))?;
    }
    connection.sender.ready().await.ok()?;
    Some(connection)
}
