//! The memory that a pull's reply takes, from when each message is read until the reply is sent.

use std::sync::Arc;

use tokio::time::Instant;

use crate::base::error::Result;
use crate::base::fair_pool::{FairPool, Holder, Permit};
use crate::base::intake::{Reservation, WAIT_LIMIT, out_of_memory};
use crate::base::message::StoredMessage;

/// So much costs about what its connection does, and must not wait behind large replies.
const FREE_BYTES: usize = 32 << 10;
/// The pool is asked for at least this much at a time, since asking takes a lock.
const STEP_BYTES: usize = 64 << 10;

pub(crate) struct ReplyMemory<'a> {
    pool: &'a Arc<FairPool>,
    subscription: Holder,
    permit: Option<Permit>,
    /// How much of what is set aside is still unused.
    spare_bytes: usize,
    /// The size of a message that did not fit.
    refused_bytes: Option<usize>,
    /// When it stops waiting for room, however often it has had to ask.
    gives_up_at: Option<Instant>,
}

impl<'a> ReplyMemory<'a> {
    pub fn new(pool: &'a Arc<FairPool>, subscription: Holder) -> Self {
        Self {
            pool,
            subscription,
            permit: None,
            spare_bytes: FREE_BYTES,
            refused_bytes: None,
            gives_up_at: None,
        }
    }

    /// Sets memory aside for a message, unless there is none. After that it takes no other, so a
    /// key's run is never cut in the middle.
    pub fn try_add(&mut self, message: &StoredMessage) -> bool {
        if self.is_full() {
            return false;
        }
        let bytes = message.json_bytes();
        if bytes > self.spare_bytes && !self.try_grow((bytes - self.spare_bytes).max(STEP_BYTES)) {
            self.refused_bytes = Some(bytes);
            return false;
        }
        self.spare_bytes -= bytes;
        true
    }

    fn try_grow(&mut self, more: usize) -> bool {
        let has_grown = match &mut self.permit {
            Some(permit) => permit.try_grow(more),
            None => {
                self.permit = self.pool.try_take(self.subscription, more);
                self.permit.is_some()
            }
        };
        if has_grown {
            self.spare_bytes += more;
        }
        has_grown
    }

    pub fn is_full(&self) -> bool {
        self.refused_bytes.is_some()
    }

    /// Gives back all that it has, for a pull that has come away with nothing.
    pub fn clear(&mut self) {
        *self = Self::new(self.pool, self.subscription);
    }

    /// Starts afresh, and waits until there is room for the message that did not fit.
    pub async fn until_there_is_room(&mut self) -> Result<()> {
        let bytes = self.refused_bytes.unwrap_or_default();
        let gives_up_at = self.gives_up_at.unwrap_or_else(|| Instant::now() + WAIT_LIMIT);
        self.clear();
        self.gives_up_at = Some(gives_up_at);
        let waiting = Arc::clone(self.pool).take(self.subscription, bytes);
        let permit = tokio::time::timeout_at(gives_up_at, waiting).await;
        self.permit = Some(permit.map_err(|_| out_of_memory())?);
        self.spare_bytes += bytes;
        Ok(())
    }

    pub fn into_reservation(self) -> Reservation {
        Reservation::of_reply(self.permit)
    }
}
