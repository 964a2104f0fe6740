//! What all of a bus's webhooks and notices share: where they may go, by which way, and how many at once.

use std::sync::Arc;

use penstock_core::api::Result;
use tokio::sync::Semaphore;

use super::TargetGuard;
use super::proxy::Proxy;
use super::resolver::Resolver;
use crate::base::budget::Budget;
use crate::base::fair_pool::FairPool;

pub(crate) struct Egress {
    pub(super) guard: TargetGuard,
    pub(super) proxy: Option<Proxy>,
    pub(super) resolver: Resolver,
    /// A request holds one of these from before it connects until it ends. Half are kept for
    /// subscriptions that have no request in flight.
    pub requests: Arc<FairPool>,
    /// A connection that is between requests holds one of these, or is closed.
    pub(super) idle: Arc<Semaphore>,
}

impl Egress {
    /// Sockets stay within the budget, and within a quarter of the process's limit on open files.
    pub fn new(guard: TargetGuard, proxy: Option<&str>, budget: Budget) -> Result<Arc<Self>> {
        let requests = budget.webhook_requests().min(open_file_limit() / 6);
        let idle = (budget.webhook_requests() / 5).min(open_file_limit() / 12);
        Ok(Arc::new(Self {
            guard,
            proxy: proxy.map(Proxy::parse).transpose()?,
            resolver: Resolver::default(),
            requests: FairPool::new(requests, requests / 2),
            idle: Arc::new(Semaphore::new(idle)),
        }))
    }
}

#[cfg(unix)]
fn open_file_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn open_file_limit() -> usize {
    usize::MAX
}
