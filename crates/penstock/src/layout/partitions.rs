//! Starting a partition from what is stored of it, and stopping one so that another node can.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use penstock_core::delivery::{LaneId, LaneOrigin, Sequence};

use super::LayoutLock;
use super::lanes::{delete_lane_records, is_covered};
use crate::base::error::{Result, unless_full};
use crate::base::keyspace::{self, LaneRecord, last_numbers};
use crate::base::records::Group;
use crate::dead_letters::read_groups;
use crate::runtime::partition::{Machine, Partition, stored_lanes};
use crate::runtime::subscription::Subscription;
use crate::runtime::topic::{Origins, Tail, Topic};
use crate::store::{Epoch, Fence, PartitionId, WriteBatch};

/// What is stored of a partition that is about to start.
struct Found {
    claim: Fence,
    retained: Range<Sequence>,
    origins: HashMap<LaneId, LaneOrigin>,
    groups: Vec<(u64, Group)>,
}

impl LayoutLock<'_> {
    /// Gives a topic that is new to this node its lanes. If no other node shares the stores, it
    /// also starts every partition, under `epoch`.
    pub async fn open_topic(&self, topic: &Topic, epoch: Epoch) -> Result<()> {
        let services = &self.layout.services;
        if !services.is_shared {
            self.sync_lanes(topic, |it| is_covered(topic, it), Origins::new());
            let claim = |partition| Fence { topic: topic.log.id, partition, epoch };
            let claims: Vec<_> = (0..topic.log.partitions).map(claim).collect();
            return self.start_partitions(topic, &claims).await;
        }
        // A subscription that has stopped reading the topic may still have a backlog there.
        let mut stored = HashSet::new();
        let add = |key: &[u8], _| {
            stored.extend(last_numbers::<1>(key));
            Ok(())
        };
        services.scan_all(LaneRecord::Summary.of_topic(topic.log.id).all(), add).await?;
        let wanted = |it: &Subscription| is_covered(topic, it) || stored.contains(&it.id);
        self.sync_lanes(topic, wanted, Origins::new());
        Ok(())
    }

    /// Starts some of a topic's partitions. An error starts none.
    pub async fn start_partitions(&self, topic: &Topic, claims: &[Fence]) -> Result<()> {
        let layout = self.layout;
        let mut tail = topic.tail.lock().await;
        tail.reload_extent(topic).await?;
        let extent = topic.extent.lock().clone();
        let mut found = Vec::new();
        for &claim in claims {
            let retained = extent.partitions[usize::from(claim.partition)].sequences.clone();
            let origins = stored_lanes(&topic.log, claim.partition, retained.clone()).await?;
            let groups =
                read_groups(&layout.services, keyspace::groups_of(claim.partition_id())).await?;
            found.push(Found { claim, retained, origins, groups });
        }
        let stored: HashSet<_> = found.iter().flat_map(|it| it.origins.keys().copied()).collect();
        self.sync_lanes(topic, |it| stored.contains(&it.id), Origins::new());
        let mut leftovers = WriteBatch::default();
        for Found { claim, origins, .. } in &found {
            for lane in origins.keys().filter(|lane| !topic.has_lane(**lane)) {
                delete_lane_records(*claim, *lane, &mut leftovers);
            }
        }
        if !leftovers.writes.is_empty() {
            unless_full(layout.services.commit(leftovers).await)?;
        }

        let lanes = topic.lanes();
        for Found { claim, retained, mut origins, groups } in found {
            // A lane that was never stored routes the log from its start, to the same effect.
            for lane in lanes.iter() {
                origins.entry(lane.spec.id).or_insert_with(|| LaneOrigin::at(retained.start));
            }
            // Another node may have thinned or replaced what was read here before.
            topic.log.forget_cached(claim.partition, 0..Sequence::MAX);
            layout.dead_letters.groups.lock().take_on(groups);
            let partition = Partition::start(
                &topic.log,
                claim,
                retained.end,
                &layout.commits,
                &layout.pressure,
            );
            partition.set_lanes(&lanes, origins);
            if topic.is_deleted() {
                partition.update(Machine::abandon);
            }
            topic.add_partition(partition);
        }
        for lane in lanes.iter().filter(|lane| lane.totals.here().overflowed > 0) {
            layout.pressure.note_new_partition(lane.subscription().id);
        }
        Ok(())
    }

    /// Stops partitions, and returns once all that they decided is stored. It may be repeated.
    pub async fn close_partitions(&self, ids: &[PartitionId]) -> Result<()> {
        for id in ids {
            let Some(topic) = self.layout.catalog.topic_by_id(id.topic) else { continue };
            let _no_publishes = topic.tail.lock().await;
            if let Some(partition) = topic.remove_partition(id.partition) {
                partition.close();
            }
        }
        self.layout.commits.flush().await?;
        self.layout.dead_letters.groups.lock().let_go(ids);
        Ok(())
    }

    /// Forgets every partition, and all that was not stored. Others may own them by now.
    pub async fn discard_partitions(&self) {
        for topic in self.layout.catalog.all_topics() {
            for partition in topic.partitions() {
                topic.remove_partition(partition.number);
                partition.discard();
                topic.log.forget_cached(partition.number, 0..Sequence::MAX);
            }
            *topic.tail.lock().await = Tail::default();
        }
    }
}
