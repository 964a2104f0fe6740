//! Stopping a partition. Requests may still hold it, so it has to stop taking their changes.

use std::sync::Arc;

use penstock_core::api::Event;
use penstock_core::delivery::Effect;

use super::{Awake, Inner, Machine, Partition, Pump};
use crate::base::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// It leases nothing more.
    Draining,
    /// Whatever is done to its machine from now on is never stored.
    Closed,
}

pub(super) fn stopped_early() -> Error {
    Error::unavailable("the partition moved to another node before this was stored")
}

impl Partition {
    pub fn ensure_open(&self) -> Result<()> {
        if self.inner.lock().phase == Phase::Closed { Err(Error::Moved) } else { Ok(()) }
    }

    /// As [`Partition::update`], but does nothing once it is closed.
    pub fn update_if_open<T>(&self, work: impl FnOnce(&mut Machine) -> T) -> Option<T> {
        self.update_inner(|inner| (inner.phase != Phase::Closed).then(|| work(&mut inner.machine)))
    }

    /// Has effects stored that belong to no lane, together with the event that tells of them.
    pub fn add_effects(
        &self,
        effects: impl IntoIterator<Item = Effect>,
        event: impl FnOnce() -> Option<Event>,
    ) -> Result<()> {
        self.update_inner(|inner| {
            if inner.phase == Phase::Closed {
                return Err(Error::Moved);
            }
            let mut changes = inner.machine.take_changes();
            changes.effects.extend(effects);
            inner.events.extend(event());
            inner.set_aside(changes);
            Ok(())
        })
    }

    /// Stops or resumes leasing. Returns how many leases are open.
    pub fn set_draining(&self, is_draining: bool) -> u64 {
        self.update_inner(|inner| {
            if inner.phase != Phase::Closed {
                inner.phase = if is_draining { Phase::Draining } else { Phase::Open };
                inner.machine.report_all_again();
            }
            inner.machine.statuses().map(|status| status.in_flight).sum()
        })
    }

    /// Takes no more changes. Those made so far are in the next flush, and so are its leases.
    pub fn close(self: &Arc<Self>) {
        let inner = &mut *self.inner.lock();
        inner.machine.record_all_leases();
        let changes = inner.machine.take_changes();
        inner.last_generation = changes.generation;
        inner.set_aside(changes);
        self.withdraw(inner);
        self.commits.add_closed(Arc::clone(self));
    }

    /// Stops at once, and stores nothing more.
    pub fn discard(&self) {
        let inner = &mut *self.inner.lock();
        inner.unstored.clear();
        inner.events.clear();
        self.withdraw(inner);
        self.retired.cancel();
    }

    pub(super) fn retire_if_done(&self, inner: &Inner) {
        if inner.phase == Phase::Closed && *self.stored_generation.borrow() >= inner.last_generation
        {
            self.retired.cancel();
        }
    }

    fn withdraw(&self, inner: &mut Inner) {
        inner.phase = Phase::Closed;
        std::mem::take(&mut inner.awake).into_values().for_each(Awake::withdraw);
        self.count_awake(inner);
        if inner.pump == Pump::Working {
            self.set_pump(inner, Pump::SleepsUntil(0));
        }
    }
}
