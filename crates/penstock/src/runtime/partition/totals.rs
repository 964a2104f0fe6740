//! What a subscription's lanes add up to, and which of its partitions have something to lease.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_core::delivery::{LaneStatus, Millis};
use tokio::sync::Notify;

use super::Partition;
use crate::store::TopicId;
use crate::store::roster::NodeId;

type Resume = Box<dyn FnOnce() + Send>;

/// Partitions keep this up to date, and the subscription reads it.
#[derive(Default)]
pub(crate) struct LaneTotals {
    here: Mutex<Here>,
    /// What the other nodes last reported. Those with nothing to report are left out.
    elsewhere: Mutex<BTreeMap<NodeId, LaneStatus>>,
    /// Wakes one worker when there may be something to lease here.
    pub wake: Notify,
    /// The filter errors that are not in its counts yet.
    pub filter_errors: AtomicU64,
    /// The topics on which it has a lane.
    topics: Mutex<BTreeSet<TopicId>>,
}

#[derive(Default)]
struct Here {
    total: LaneStatus,
    /// The partitions that have something ready, which take turns.
    ready: VecDeque<Weak<Partition>>,
    /// Starts a push driver that had nothing to do, and so has no task.
    resume: Option<Resume>,
    /// How many lanes have something ready. A partition stays in `ready` until the next lease, though
    /// its messages may have expired meanwhile.
    ready_lanes: u64,
    onsets: Onsets,
}

/// Since when this node has had messages of each kind without a break, if it has any.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Onsets {
    pub ready: Option<Millis>,
    pub buffered: Option<Millis>,
    pub held: Option<Millis>,
    pub dead_letters: Option<Millis>,
}

impl Here {
    fn update_onsets(&mut self, now: Millis) {
        let onset = |old: Option<Millis>, count: u64| (count > 0).then(|| old.unwrap_or(now));
        self.onsets = Onsets {
            ready: onset(self.onsets.ready, self.ready_lanes),
            buffered: onset(self.onsets.buffered, self.total.buffered),
            held: onset(self.onsets.held, self.total.held),
            dead_letters: onset(self.onsets.dead_letters, self.total.dead_letters),
        };
    }
}

impl LaneTotals {
    /// The sum over this node's partitions.
    pub fn here(&self) -> LaneStatus {
        let here = self.here.lock();
        LaneStatus { has_ready: !here.ready.is_empty(), ..here.total }
    }

    pub fn onsets(&self) -> Onsets {
        self.here.lock().onsets
    }

    /// The sum over the other nodes.
    pub fn elsewhere(&self) -> LaneStatus {
        self.elsewhere.lock().values().fold(LaneStatus::default(), |sum, status| sum + *status)
    }

    pub fn everywhere(&self) -> LaneStatus {
        self.here() + self.elsewhere()
    }

    pub fn at_node(&self, node: NodeId) -> LaneStatus {
        self.elsewhere.lock().get(&node).copied().unwrap_or_default()
    }

    /// Takes in another node's report, and returns the one that it replaces.
    pub fn set_at_node(&self, node: NodeId, status: LaneStatus) -> LaneStatus {
        let mut elsewhere = self.elsewhere.lock();
        if status == LaneStatus::default() {
            return elsewhere.remove(&node).unwrap_or_default();
        }
        elsewhere.insert(node, status).unwrap_or_default()
    }

    /// Takes out the counts of a lane that has left its partition.
    pub(super) fn lane_gone(&self, old: LaneStatus) {
        // No count rises, so the time is never used.
        self.lane_changed(old, LaneStatus::default(), None, 0);
    }

    /// Takes in a change to one lane's counts, and its partition if that has become ready.
    pub(super) fn lane_changed(
        &self,
        old: LaneStatus,
        new: LaneStatus,
        ready: Option<Weak<Partition>>,
        now: Millis,
    ) {
        let mut here = self.here.lock();
        let total = &mut here.total;
        total.in_flight = total.in_flight + new.in_flight - old.in_flight;
        total.backlog = total.backlog + new.backlog - old.backlog;
        total.held = total.held + new.held - old.held;
        total.dead_letters = total.dead_letters + new.dead_letters - old.dead_letters;
        total.buffered = total.buffered + new.buffered - old.buffered;
        total.overflowed = total.overflowed + new.overflowed - old.overflowed;
        here.ready_lanes = here.ready_lanes + u64::from(new.has_ready) - u64::from(old.has_ready);
        here.update_onsets(now);
        let opens_up = ready.is_some() || new.in_flight < old.in_flight;
        here.ready.extend(ready);
        if opens_up && !here.ready.is_empty() {
            self.wake.notify_one();
            let resume = here.resume.take();
            drop(here);
            resume.into_iter().for_each(|resume| resume());
        }
    }

    /// Has a call made once something is ready here, or [`Self::resume`] is called.
    pub fn when_ready(&self, resume: Resume) {
        let mut here = self.here.lock();
        let due = if here.ready.is_empty() { here.resume.replace(resume) } else { Some(resume) };
        drop(here);
        due.into_iter().for_each(|resume| resume());
    }

    pub fn resume(&self) {
        let resume = self.here.lock().resume.take();
        resume.into_iter().for_each(|resume| resume());
    }

    pub fn topics(&self) -> Vec<TopicId> {
        self.topics.lock().iter().copied().collect()
    }

    pub(super) fn set_topic(&self, topic: TopicId, has_lane: bool) {
        let topics = &mut *self.topics.lock();
        if has_lane {
            topics.insert(topic)
        } else {
            topics.remove(&topic)
        };
    }

    /// The partitions on the ready list, which stay there.
    pub fn ready_partitions(&self) -> Vec<Arc<Partition>> {
        self.here.lock().ready.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes the next partition off the ready list. The caller must then call [`Partition::lease`],
    /// which puts it back if it still has something.
    pub fn next_ready(&self) -> Option<Arc<Partition>> {
        let mut here = self.here.lock();
        std::iter::from_fn(|| here.ready.pop_front()).find_map(|partition| partition.upgrade())
    }
}
