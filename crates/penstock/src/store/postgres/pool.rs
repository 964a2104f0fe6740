//! Connections to share, and time limits.
//!
//! A slow statement and a database that has vanished look alike, so a statement's own limit is
//! long. The heartbeat, which has a connection to itself and a short limit, tells them apart: when
//! it gets no answer, every statement in progress fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, silent};
use super::query::{Failure, Query};
use super::url::Url;

/// The limit for a statement whose work has no bound.
pub(super) const SLOW: Duration = Duration::from_secs(120);
const HEARTBEAT_TIME: Duration = Duration::from_secs(2);
/// Below the time after which firewalls and load balancers forget a connection.
const IDLE_TIME: Duration = Duration::from_secs(45);

pub(super) struct Pool {
    url: Url,
    /// The host to try first.
    primary: AtomicUsize,
    room: Arc<Semaphore>,
    current: Mutex<Arc<ConnectionSet>>,
    heartbeat: Mutex<Option<Connection>>,
}

/// The connections made since the database last fell silent.
#[derive(Default)]
struct ConnectionSet {
    /// The last used is last, and is taken first, so that spare ones grow old and are closed.
    idle: Mutex<Vec<(Connection, Instant)>>,
    ended: CancellationToken,
}

impl ConnectionSet {
    fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(it, since)| since.elapsed() < IDLE_TIME && !it.is_closed());
        idle.pop().map(|(connection, _)| connection)
    }

    fn put(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }
}

/// A connection with a statement in progress.
struct Loan(Option<(Connection, OwnedSemaphorePermit, Arc<ConnectionSet>)>);

impl Drop for Loan {
    /// A new connection costs the database a process, so an abandoned statement is waited out.
    fn drop(&mut self) {
        if let Some((connection, permit, set)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                if connection.run_script("", HEARTBEAT_TIME).await.is_ok() {
                    set.put(connection);
                }
                drop(permit);
            });
        }
    }
}

impl Pool {
    pub fn new(url: Url) -> Self {
        let room = Arc::new(Semaphore::new(url.pool_size));
        Self {
            url,
            primary: AtomicUsize::new(0),
            room,
            current: Mutex::default(),
            heartbeat: Mutex::default(),
        }
    }

    /// A connection outside the pool.
    pub async fn connect(&self) -> Result<Connection, Failure> {
        let (connection, host) = Connection::open(&self.url, self.primary.load(Relaxed)).await?;
        self.primary.store(host, Relaxed);
        Ok(connection)
    }

    pub async fn run(&self, query: &Query<'_>) -> Result<Vec<Row>, Failure> {
        self.run_with(&[], query).await
    }

    /// Runs a statement whose first arguments are `leading`.
    pub async fn run_with(&self, leading: &[i64], query: &Query<'_>) -> Result<Vec<Row>, Failure> {
        let set = Arc::clone(&self.current.lock());
        let lending = set.ended.run_until_cancelled(self.lend(&set));
        let lent = timeout(query.limit, lending).await;
        let lent = lent.map_err(|_| Failure::Unsent("every connection is busy".into()))?;
        let (connection, permit) = lent.ok_or_else(|| Failure::Unsent(self.fell_silent()))??;

        let mut loan = Loan(None);
        let (connection, ..) = loan.0.insert((connection, permit, Arc::clone(&set)));
        let running = set.ended.run_until_cancelled(connection.run(leading, query));
        let outcome = match timeout(query.limit, running).await {
            Ok(Some(outcome)) => outcome,
            Ok(None) => Err(Failure::Unknown(self.fell_silent())),
            Err(_) => Err(silent(query.limit)),
        };
        match loan.0.take() {
            Some((connection, ..)) if is_sound(&outcome) => set.put(connection),
            // What broke one has most likely broken the others.
            _ => set.idle.lock().clear(),
        }
        outcome
    }

    async fn lend(
        &self,
        from: &ConnectionSet,
    ) -> Result<(Connection, OwnedSemaphorePermit), Failure> {
        let permit = Arc::clone(&self.room).acquire_owned().await.expect("it is never closed");
        match from.take() {
            Some(connection) => Ok((connection, permit)),
            None => Ok((self.connect().await?, permit)),
        }
    }

    /// Runs a statement that the database must answer at once.
    pub async fn beat(&self, query: &Query<'_>) -> Result<Vec<Row>, Failure> {
        let beat = async {
            let kept = self.heartbeat.lock().take().filter(|it| !it.is_closed());
            let connection = match kept {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let outcome = connection.run(&[], query).await;
            *self.heartbeat.lock() = is_sound(&outcome).then_some(connection);
            outcome
        };
        timeout(HEARTBEAT_TIME, beat).await.unwrap_or_else(|_| {
            let cause = self.fell_silent();
            std::mem::take(&mut *self.current.lock()).ended.cancel();
            // A deposed primary may still take connections, and then never commit.
            self.primary.store((self.primary.load(Relaxed) + 1) % self.url.hosts.len(), Relaxed);
            Err(Failure::Unknown(cause))
        })
    }

    fn fell_silent(&self) -> String {
        format!("no answer from {} within {} s", self.hosts(), HEARTBEAT_TIME.as_secs())
    }

    pub fn hosts(&self) -> String {
        self.url.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
}

/// Whether the connection that had this outcome is worth keeping.
fn is_sound(outcome: &Result<Vec<Row>, Failure>) -> bool {
    match outcome {
        Ok(_) => true,
        Err(Failure::Rejected(error)) => *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION,
        Err(_) => false,
    }
}
