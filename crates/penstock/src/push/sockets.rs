//! A driver's turn at the sockets that all webhooks share.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::base::fair_pool::{FairPool, Holder, Permit};

pub(super) struct Sockets {
    /// `None` for a handler, which needs no socket.
    pool: Option<Arc<FairPool>>,
    subscription: Holder,
    /// Its place in the pool's queue.
    waiting: Option<BoxFuture<'static, Permit>>,
    granted: Option<Permit>,
}

/// Leave to send one request.
pub(super) struct Socket {
    _permit: Option<Permit>,
}

impl Sockets {
    pub fn new(pool: Option<Arc<FairPool>>, subscription: Holder) -> Self {
        Self { pool, subscription, waiting: None, granted: None }
    }

    /// Gets one for the next request. If there is none to be had now, it joins the queue.
    pub fn try_reserve(&mut self) -> bool {
        let Some(pool) = &self.pool else { return true };
        self.granted = self.granted.take().or_else(|| pool.try_take(self.subscription, 1));
        if self.granted.is_some() {
            self.waiting = None;
            return true;
        }
        self.waiting.get_or_insert_with(|| Box::pin(Arc::clone(pool).take(self.subscription, 1)));
        false
    }

    /// The one that has been reserved.
    pub fn take(&mut self) -> Socket {
        Socket { _permit: self.granted.take() }
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Never returns unless it is in the queue. Dropping the future keeps its place there.
    pub async fn until_granted(&mut self) {
        let Some(waiting) = &mut self.waiting else { return std::future::pending().await };
        self.granted = Some(waiting.await);
        self.waiting = None;
    }

    /// Gives back a socket that came when there was nothing left to send.
    pub fn give_back_unused(&mut self) {
        self.granted = None;
    }

    /// Leaves the queue too.
    pub fn give_up(&mut self) {
        self.waiting = None;
        self.granted = None;
    }
}
