//! A partition at run time: the state machine behind a lock, and what each use of it sets off.

mod closing;
mod commit_queue;
mod expiry;
mod lanes;
mod pump;
mod totals;

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_core::api::Event;
use penstock_core::delivery::{self, Changes, Grant, LaneId, LaneStatus, Millis, Sequence};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use commit_queue::{CommitQueue, CommitWork};
pub(crate) use lanes::{Lane, stored_lanes};
pub(crate) use pump::catch_up;
pub(crate) use totals::LaneTotals;

use closing::Phase;
use commit_queue::Urgency;

use super::matcher::Judgement;
use super::pressure_watch::PressureWatch;
use super::topic_log::TopicLog;
use crate::base::error::Result;
use crate::base::message::Batch;
use crate::base::seal::random_id;
use crate::store::{Epoch, Fence, PartitionId};

pub(crate) type Machine = delivery::Partition;

/// One partition that this node runs.
///
/// Publishers and workers run its machine inline, so that a request costs no hop to another task.
/// Its methods are of five kinds, which a message meets in this order:
///
/// 1. **Routing.** The writer calls [`route_appended`](Self::route_appended) with what it has
///    stored. The partition's [`pump`] serves the reads and timers that the machine asks for.
/// 2. **Leasing.** A pull or a push driver calls [`lease`](Self::lease).
/// 3. **Changing.** Acks and operators' actions go through [`update`](Self::update) or a variant of
///    it, which also puts the partition in the [`CommitQueue`]. Changes are numbered in
///    *generations*, and the machine's `barrier` is the one that holds all of them so far.
/// 4. **Storing.** The commit task calls [`take_unstored`](Self::take_unstored), writes that, and
///    calls [`confirm_stored`](Self::confirm_stored). That ends [`until_stored`](Self::until_stored).
/// 5. **Stopping.** [`close`](Self::close) hands it to another node, and [`discard`](Self::discard)
///    drops it.
pub(crate) struct Partition {
    pub number: u16,
    /// Every write carries this, so that none is taken once there is a newer owner.
    pub epoch: Epoch,
    pub log: Arc<TopicLog>,
    commits: Arc<CommitQueue>,
    pressure: Arc<PressureWatch>,
    me: Weak<Self>,
    inner: Mutex<Inner>,
    /// This is held from reading a page until it is installed, so that no stale copy can be.
    loading: tokio::sync::Mutex<()>,
    wake_pump: Notify,
    /// This is signalled whenever the pump has nothing left to read.
    caught_up: Notify,
    stored_generation: watch::Sender<u64>,
    /// This is cancelled once it has stopped, and nothing more will be stored.
    retired: CancellationToken,
}

struct Inner {
    machine: Machine,
    /// These are in the machine's order.
    lanes: Arc<[Arc<Lane>]>,
    reported: Vec<Reported>,
    /// Changes that were taken early, because their lanes were about to be replaced.
    unstored: Vec<Unstored>,
    /// Events that tell of the changes so far, and must be in the same write.
    events: Vec<Event>,
    /// How it stands in the commit queue, if it is there.
    queued: Option<Urgency>,
    /// Whether it is in the [`ExpiryQueue`](expiry::ExpiryQueue), or is having its turn.
    is_queued_for_expiry: bool,
    /// When the pump will wake by itself; `None` while it is at work.
    pump_sleeps_until: Option<Millis>,
    phase: Phase,
    /// Once it is closed, the last generation that will be stored.
    last_generation: u64,
}

/// What a lane's totals were last told.
#[derive(Debug, Clone, Copy, Default)]
struct Reported {
    status: LaneStatus,
    /// Whether this partition is in the subscription's list of ready ones.
    listed: bool,
}

/// Changes to store, with the lanes that they speak of.
pub(crate) struct Unstored {
    pub changes: Changes,
    pub lanes: Arc<[Arc<Lane>]>,
}

impl Partition {
    /// Starts a partition with no lanes, whose log ends at `head`.
    pub fn start(
        log: &Arc<TopicLog>,
        claim: Fence,
        head: Sequence,
        commits: &Arc<CommitQueue>,
        pressure: &Arc<PressureWatch>,
    ) -> Arc<Self> {
        let tasks = &log.services.tasks;
        let inner = Inner {
            machine: Machine::new(head, random_id()),
            lanes: Arc::default(),
            reported: Vec::new(),
            unstored: Vec::new(),
            events: Vec::new(),
            queued: None,
            is_queued_for_expiry: false,
            pump_sleeps_until: None,
            phase: Phase::Open,
            last_generation: 0,
        };
        let partition = Arc::new_cyclic(|me| Self {
            number: claim.partition,
            epoch: claim.epoch,
            log: Arc::clone(log),
            commits: Arc::clone(commits),
            pressure: Arc::clone(pressure),
            me: me.clone(),
            inner: Mutex::new(inner),
            loading: tokio::sync::Mutex::default(),
            wake_pump: Notify::new(),
            caught_up: Notify::new(),
            stored_generation: watch::Sender::new(0),
            retired: tasks.stopped.child_token(),
        });
        let pump = pump::run(Arc::clone(&partition));
        tasks.spawn_until("a partition's pump", &partition.retired, pump);
        partition
    }

    pub fn id(&self) -> PartitionId {
        PartitionId { topic: self.log.id, partition: self.number }
    }

    pub fn fence(&self) -> Fence {
        Fence { topic: self.log.id, partition: self.number, epoch: self.epoch }
    }

    /// Takes in batches that have just been stored. Lanes whose selectors read each message are
    /// left to the pump, so that a costly filter does not slow publishers down.
    pub fn route_appended(&self, batches: &[Arc<Batch>]) {
        self.update_inner(|inner| {
            for batch in batches {
                inner.machine.set_head(batch.sequences().end);
                for (lane, reported) in inner.lanes.iter().zip(&inner.reported) {
                    if let Judgement::All(verdict) = lane.matcher.judge(batch) {
                        let limit = lane.buffer_limit(reported);
                        lane.route(&mut inner.machine, batch, limit, |_| verdict);
                    }
                }
            }
        });
    }

    /// Leases from a partition that was just taken off its subscription's ready list.
    pub fn lease(&self, subscription: LaneId, most: usize, term: Option<Millis>) -> Vec<Grant> {
        self.update_inner(|inner| {
            for (lane, reported) in inner.lanes.iter().zip(&mut inner.reported) {
                if lane.subscription().id == subscription {
                    reported.listed = false;
                }
            }
            match inner.phase {
                Phase::Open => inner.machine.lease_for(subscription, most, term),
                Phase::Draining | Phase::Closed => Vec::new(),
            }
        })
    }

    /// Looks at the machine as it stands.
    pub fn peek<T>(&self, look: impl FnOnce(&Machine) -> T) -> T {
        look(&self.inner.lock().machine)
    }

    /// Changes the machine at the present time, and queues whatever came of that for a commit.
    pub fn update<T>(&self, work: impl FnOnce(&mut Machine) -> T) -> T {
        self.update_inner(|inner| work(&mut inner.machine))
    }

    fn update_inner<T>(&self, work: impl FnOnce(&mut Inner) -> T) -> T {
        let services = &self.log.services;
        let mut inner = self.inner.lock();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            if inner.phase != Phase::Closed {
                inner.machine.set_short_of_space(services.space.is_short());
                inner.machine.advance_to(services.clock.now());
            }
            let result = work(&mut inner);
            if inner.phase != Phase::Closed {
                self.report_to_totals(&mut inner);
                self.queue_for_commit(&mut inner);
                self.queue_for_expiry(&mut inner);
                self.wake_pump_if_needed(&mut inner);
            }
            result
        }));
        // This may be a caller's own task, whose panic would stop nothing else. The machine is half
        // changed, so none of what it holds may be stored.
        outcome.unwrap_or_else(|panic| {
            inner.phase = Phase::Closed;
            services.tasks.fail_by_panic("a partition's state machine", &*panic);
            panic::resume_unwind(panic)
        })
    }

    fn report_to_totals(&self, inner: &mut Inner) {
        let lanes = inner.lanes.iter().zip(&mut inner.reported);
        for ((lane, reported), mut status) in lanes.zip(inner.machine.statuses()) {
            status.has_ready &= inner.phase == Phase::Open;
            let to_list = status.has_ready && !reported.listed;
            if !to_list && status == reported.status {
                continue;
            }
            lane.totals.lane_changed(reported.status, status, to_list.then(|| self.me.clone()));
            let has_buffer = lane.spec.policy.exact_buffer || status.overflowed > 0;
            let has_buffer_changed = status.buffered != reported.status.buffered
                || status.overflowed != reported.status.overflowed;
            if has_buffer && has_buffer_changed {
                self.pressure.note(lane.subscription().id);
            }
            *reported = Reported { status, listed: reported.listed || to_list };
        }
    }

    fn queue_for_commit(&self, inner: &mut Inner) {
        let urgency = match inner.queued {
            Some(Urgency::Now) => return,
            _ if inner.machine.must_store() || !inner.unstored.is_empty() => Urgency::Now,
            None if inner.machine.has_changes() => Urgency::Soon,
            _ => return,
        };
        inner.queued = Some(urgency);
        self.commits.add(self.me.clone(), urgency);
    }

    fn queue_for_expiry(&self, inner: &mut Inner) {
        if inner.machine.has_overdue() && !std::mem::replace(&mut inner.is_queued_for_expiry, true)
        {
            self.commits.expiry.add(self.me.clone());
        }
    }

    fn wake_pump_if_needed(&self, inner: &mut Inner) {
        let Some(until) = inner.pump_sleeps_until else { return };
        if inner.machine.next_deadline().is_some_and(|at| at < until) || inner.machine.has_need() {
            inner.pump_sleeps_until = None;
            self.wake_pump.notify_one();
        }
    }

    /// Gives the commit task all the changes that it does not have yet, oldest first, and their events.
    pub fn take_unstored(&self) -> (Vec<Unstored>, Vec<Event>) {
        self.update_inner(|inner| {
            inner.queued = None;
            inner.set_changes_aside();
            (std::mem::take(&mut inner.unstored), std::mem::take(&mut inner.events))
        })
    }

    /// Says that the changes up to a generation are on disk.
    pub fn confirm_stored(&self, generation: u64) {
        let mut inner = self.inner.lock();
        inner.machine.confirm(generation);
        self.stored_generation.send_replace(generation);
        self.retire_if_done(&inner);
    }

    /// Whether every change made so far is on disk.
    pub fn is_stored(&self) -> bool {
        let inner = self.inner.lock();
        inner.unstored.is_empty() && inner.machine.is_stored()
    }

    /// Waits until a generation of changes is on disk, or the store is failing.
    pub async fn until_stored(&self, generation: u64) -> Result<()> {
        if *self.stored_generation.borrow() >= generation {
            return Ok(());
        }
        let mut stored = self.stored_generation.subscribe();
        tokio::select! {
            biased;
            _ = stored.wait_for(|stored| *stored >= generation) => Ok(()),
            error = self.commits.until_failing() => Err(error),
            () = self.retired.cancelled() => Err(closing::stopped_early()),
        }
    }
}

impl Inner {
    fn set_changes_aside(&mut self) {
        if self.phase != Phase::Closed && self.machine.has_changes() {
            let changes = self.machine.take_changes();
            self.unstored.push(Unstored { changes, lanes: Arc::clone(&self.lanes) });
        }
    }
}
