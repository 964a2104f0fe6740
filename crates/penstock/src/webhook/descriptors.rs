//! Keeps webhooks and notices within a quarter of the process's limit on open files.
//!
//! Two thirds of that is for requests, and the rest for idle connections. The limit is the
//! process's, so all its buses share these.

use std::sync::{Arc, LazyLock};

use tokio::sync::Semaphore;

use crate::base::fair_pool::FairPool;

/// A request holds one of these from before it connects until it ends. Half are kept for
/// subscriptions that have no request in flight.
pub(crate) static REQUESTS: LazyLock<Arc<FairPool>> =
    LazyLock::new(|| FairPool::new(open_file_limit() / 6, open_file_limit() / 12));

/// A connection that is between requests holds one of these, or is closed.
pub(super) static IDLE: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(open_file_limit() / 12));

/// Stands for no limit.
const MOST_FILES: u64 = 1 << 24;

#[cfg(unix)]
fn open_file_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current.unwrap_or(MOST_FILES).min(MOST_FILES) as usize
}

#[cfg(not(unix))]
fn open_file_limit() -> usize {
    MOST_FILES as usize
}
