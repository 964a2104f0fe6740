//! Sharing memory among lanes, so that a thousand idle ones do not slow a busy one down.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use super::LayoutLock;
use crate::runtime::topic::{Origins, Topic};
use crate::store::TopicId;

/// With more lanes than this, half of their memory goes to the topics that are busy.
const CROWDED: usize = 64;
/// How many leases between two looks make a topic busy.
const BUSY_LEASES: usize = 100;

/// Both counts are of lanes, and move in powers of two so that policies seldom change.
#[derive(Default)]
pub(super) struct LaneMemory {
    all: usize,
    busy: usize,
    busy_topics: HashSet<TopicId>,
}

impl LaneMemory {
    /// What part of the lanes' memory each of a topic's lanes gets.
    pub fn divisor(&self, topic: TopicId) -> usize {
        if self.all <= CROWDED {
            self.all
        } else if self.busy_topics.contains(&topic) {
            2 * self.busy
        } else {
            2 * self.all
        }
    }
}

/// A node may come to own every partition.
fn lane_count(topic: &Topic) -> usize {
    usize::from(topic.log.partitions) * topic.lanes().len()
}

impl LayoutLock<'_> {
    /// Shares memory out again, after lanes have come or gone.
    pub fn share_memory(&mut self) {
        self.share_memory_with(self.memory.busy_topics.clone());
    }

    /// Looks at which topics have been busy since the last call.
    pub fn favour_busy_topics(&mut self) {
        if self.memory.all <= CROWDED {
            return;
        }
        let before = &self.memory.busy_topics;
        let is_busy = |topic: &Topic| {
            // What it has read ahead stays in memory until it is taken.
            let has_ready = || topic.lanes().iter().any(|lane| lane.totals.here().has_ready);
            topic.log.leases.swap(0, Ordering::Relaxed) >= BUSY_LEASES
                || (before.contains(&topic.log.id) && has_ready())
        };
        let busy: HashSet<_> = {
            let topics = &self.layout.catalog.read().topics_by_id;
            topics.iter().filter(|(_, topic)| is_busy(topic)).map(|(id, _)| *id).collect()
        };
        if busy != *before {
            self.share_memory_with(busy);
        }
    }

    fn share_memory_with(&mut self, busy_topics: HashSet<TopicId>) {
        let topics = self.layout.catalog.all_topics();
        let busy = topics.iter().filter(|topic| busy_topics.contains(&topic.log.id));
        let new = LaneMemory {
            all: topics.iter().map(|topic| lane_count(topic)).sum::<usize>().next_power_of_two(),
            busy: busy.map(|topic| lane_count(topic)).sum::<usize>().next_power_of_two(),
            busy_topics,
        };
        let old = std::mem::replace(&mut *self.memory, new);
        for topic in topics {
            if old.divisor(topic.log.id) != self.memory.divisor(topic.log.id) {
                self.sync_lanes(&topic, |_| false, Origins::new());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_topic_gets_a_large_share_however_many_lanes_are_idle() {
        let memory = LaneMemory { all: 4096, busy: 4, busy_topics: [7].into() };
        assert_eq!((memory.divisor(7), memory.divisor(8)), (8, 8192));
        assert_eq!(LaneMemory { all: 16, ..memory }.divisor(8), 16);
    }
}
