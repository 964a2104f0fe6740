//! The advisory lock that lets one relay work at a time.
//!
//! It belongs to a transaction on a connection of its own. That transaction reads no table and
//! writes nothing, so it holds back neither vacuum nor a change of schema.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock::{Error, PostgresConnection, PostgresDialer, Result};
use tokio::time::{Instant, sleep};
use tokio_postgres::SimpleQueryMessage;

use super::database::{IDLE_LIMIT, begin, within};

pub const TRY_EVERY: Duration = Duration::from_millis(400);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The transaction is replaced this often, since monitors warn of old ones.
const BEATS_PER_TRANSACTION: usize = 20;
/// The first number spells "pens". With the second, each outbox of a database has its own lock.
const TRY_LOCK: &str =
    "SELECT pg_try_advisory_xact_lock(1885695603, 'penstock_outbox'::regclass::oid::int)";

/// Dropping it frees the lock.
pub struct Lock(PostgresConnection);

/// Until when the lock is certainly held.
#[derive(Clone)]
pub struct Tenure(Arc<Mutex<Instant>>);

impl Default for Tenure {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl Tenure {
    /// A relay that was frozen must not send what it read before, which may have left the
    /// `dedup_window` since.
    pub fn is_current(&self) -> bool {
        Instant::now() < *self.0.lock()
    }
}

struct EndOnDrop<'a>(&'a Tenure);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = Instant::now();
    }
}

impl Lock {
    pub async fn connect(database: &PostgresDialer) -> Result<Self> {
        database.connect().await.map(Self)
    }

    pub async fn try_take(&self) -> Result<bool> {
        let is_taken = self.is_true(&format!("{}; {TRY_LOCK}", begin())).await?;
        if !is_taken {
            within(IDLE_LIMIT, self.0.batch_execute("COMMIT")).await?;
        }
        Ok(is_taken)
    }

    /// Keeps the lock and extends the tenure, for as long as it is polled.
    pub async fn keep(&self, tenure: &Tenure) -> Result<Infallible> {
        let _end = EndOnDrop(tenure);
        let replace = format!("COMMIT; {}; {TRY_LOCK}", begin());
        loop {
            for beat in 1..=BEATS_PER_TRANSACTION {
                let asked = Instant::now();
                let sql = if beat == BEATS_PER_TRANSACTION { &replace } else { "SELECT true" };
                if !self.is_true(sql).await? {
                    return Err(Error::unavailable("another relay has taken the lock"));
                }
                *tenure.0.lock() = asked + IDLE_LIMIT;
                sleep(HEARTBEAT).await;
            }
        }
    }

    async fn is_true(&self, sql: &str) -> Result<bool> {
        let answers = within(IDLE_LIMIT, self.0.simple_query(sql)).await?;
        Ok(answers
            .iter()
            .any(|it| matches!(it, SimpleQueryMessage::Row(row) if row.get(0) == Some("t"))))
    }
}
