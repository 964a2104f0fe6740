//! Starting a partition from what is stored of it, and stopping one so that another node can.
//!
//! Callers hold the `admin` lock, so the lanes do not change meanwhile.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use penstock_core::api::Result;
use penstock_core::delivery::{LaneId, LaneOrigin, Sequence};

use super::Engine;
use super::catalog::Origins;
use super::dead_letters::{Group, Groups};
use super::keyspace::LaneRecord;
use super::partition::{Machine, Partition, stored_lanes};
use super::topic::Topic;
use crate::ids::Place;
use crate::store::{Fence, WriteBatch};

/// What is stored of a partition that is about to start.
struct Found {
    claim: Fence,
    retained: Range<Sequence>,
    origins: HashMap<LaneId, LaneOrigin>,
    groups: Vec<(u64, Group)>,
}

impl Engine {
    /// A partition, if this node runs it.
    pub(super) fn partition_at(&self, place: Place) -> Option<Arc<Partition>> {
        self.topic_by_id(place.topic)?.partition(place.partition)
    }

    /// Starts some of a topic's partitions. An error starts none.
    pub(super) async fn adopt(&self, topic: &Topic, claims: &[Fence]) -> Result<()> {
        let mut writer = topic.writer.state.lock().await;
        writer.reload_extent(topic).await?;
        let (extent, mut found) = (topic.extent.lock().clone(), Vec::new());
        for &claim in claims {
            let retained = extent.partitions[usize::from(claim.partition)].sequences.clone();
            let origins = stored_lanes(&topic.log, claim.partition, retained.clone()).await?;
            let groups = Groups::read_partition(&self.services, claim.place()).await?;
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
            self.services.commit(leftovers).await?;
        }
        let lanes = topic.lanes();
        for Found { claim, retained, mut origins, groups } in found {
            // A lane that was never stored routes the log from its start, to the same effect.
            for lane in lanes.iter() {
                origins.entry(lane.spec.id).or_insert_with(|| LaneOrigin::at(retained.start));
            }
            self.groups.lock().take_on(groups);
            let partition =
                Partition::start(&topic.log, claim.partition, claim.epoch, retained.end);
            partition.set_lanes(&lanes, origins);
            if topic.is_deleted() {
                partition.with(Machine::abandon);
            }
            topic.add_partition(partition);
        }
        for lane in lanes.iter().filter(|lane| lane.subscription.status().overflowed > 0) {
            lane.subscription.look_for_overflow_afresh();
            self.services.pressure.note(&lane.subscription);
        }
        Ok(())
    }

    /// Stops partitions, and returns once all that they decided is stored. It may be repeated.
    pub(super) async fn close_partitions(&self, places: &[Place]) -> Result<()> {
        for place in places {
            let Some(topic) = self.topic_by_id(place.topic) else { continue };
            let _no_publishes = topic.writer.state.lock().await;
            topic.remove_partition(place.partition).inspect(Partition::close);
        }
        self.services.flush().await?;
        self.groups.lock().let_go(places);
        Ok(())
    }
}

/// Only a partition's owner may do this: another node may not have heard yet that the lane is gone.
pub(super) fn delete_lane_records(owned: Fence, lane: LaneId, batch: &mut WriteBatch) {
    batch.fences.push(owned);
    for kind in LaneRecord::ALL {
        batch.delete_range(kind.of_lane(owned.topic, owned.partition, lane).all());
    }
}
