//! What a relay tells of itself: its log lines, its health and its metrics.

use std::fmt::{Display, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use penstock::{Error, PostgresDialer};
use tokio::time::{Instant, timeout};

use super::table::{Census, Table};

/// Scrapes share a census for this long, so that no number of them burdens the database.
const CENSUS_LASTS: Duration = Duration::from_secs(1);
/// Well inside a scrape's usual timeout, which the bus's own metrics may share.
const CENSUS_LIMIT: Duration = Duration::from_secs(3);

#[derive(PartialEq)]
enum State {
    Starting,
    StandingBy,
    Working { is_untroubled: bool },
    Failed(Error),
}

pub struct Status {
    database: Arc<PostgresDialer>,
    state: Mutex<State>,
    published: AtomicU64,
    census: tokio::sync::Mutex<Option<(Instant, Option<Census>)>>,
}

impl Status {
    pub(super) fn new(database: Arc<PostgresDialer>) -> Self {
        let state = Mutex::new(State::Starting);
        Self { database, state, published: AtomicU64::new(0), census: Default::default() }
    }

    pub(super) fn stand_by(&self) {
        if self.change_to(State::StandingBy) != State::StandingBy {
            tracing::info!("another relay has the outbox; standing by");
        }
    }

    pub(super) fn work(&self, is_untroubled: bool) {
        if !matches!(self.change_to(State::Working { is_untroubled }), State::Working { .. }) {
            tracing::info!("relaying the outbox");
        }
    }

    pub(super) fn fail(&self, error: &Error) {
        if self.change_to(State::Failed(error.clone())) != State::Failed(error.clone()) {
            tracing::warn!("cannot relay the outbox: {error}; trying again");
        }
    }

    pub(super) fn count_published(&self, rows: usize) {
        self.published.fetch_add(rows as u64, Relaxed);
    }

    /// Returns the state before.
    fn change_to(&self, state: State) -> State {
        std::mem::replace(&mut self.state.lock(), state)
    }

    /// Whether it stands by, or works with no topic's rows waiting on a failure.
    pub fn is_healthy(&self) -> bool {
        matches!(*self.state.lock(), State::StandingBy | State::Working { is_untroubled: true })
    }

    /// The metrics, in Prometheus's text format.
    pub async fn metrics(self: Arc<Self>) -> String {
        let census = self.census().await;
        let is_active = matches!(*self.state.lock(), State::Working { .. });
        let is_healthy = self.is_healthy() && census.is_some();
        let mut text = String::new();
        let mut put = |name: &str, kind: &str, help: &str, value: &dyn Display| {
            let name = format!("penstock_outbox_{name}");
            let _ = write!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {value}\n");
        };
        put("healthy", "gauge", "1 unless rows wait on a failure", &u8::from(is_healthy));
        put("active", "gauge", "1 while this relay has the lock", &u8::from(is_active));
        let published = self.published.load(Relaxed);
        put("published_total", "counter", "Rows that this relay has published", &published);
        if let Some(Census { lag_seconds, refused, held }) = census {
            put("lag_seconds", "gauge", "Age of the oldest row that is ready", &lag_seconds);
            put("refused_rows", "gauge", "Rows that have an error", &refused);
            put("held_rows", "gauge", "Rows that wait behind a refused one", &held);
        }
        text
    }

    /// It has a connection of its own, so that counting many rows delays none.
    async fn census(&self) -> Option<Census> {
        let mut last = self.census.lock().await;
        if last.is_none_or(|(taken, _)| taken.elapsed() > CENSUS_LASTS) {
            let census = async { Table::connect(&self.database).await?.census().await };
            let census = timeout(CENSUS_LIMIT, census).await.ok().and_then(Result::ok);
            *last = Some((Instant::now(), census));
        }
        last.and_then(|(_, census)| census)
    }
}
