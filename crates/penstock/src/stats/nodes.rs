//! Describing the nodes and what each owns.

use std::collections::BTreeMap;

use penstock_core::api::{ClusterInfo, NodeInfo, Partitions};

use super::Stats;
use crate::base::error::Result;
use crate::runtime::topic::Topic;

impl Stats {
    pub async fn describe_cluster(&self) -> Result<ClusterInfo> {
        let placement = &self.router.placement;
        let topics: Vec<_> = self.catalog.read().topics.values().cloned().collect();
        let ids: Vec<_> = Topic::each_partition(&topics).into_iter().map(|(id, ())| id).collect();
        let ownership = placement.describe(&ids).await?;

        let mut nodes = BTreeMap::new();
        for (id, (address, state)) in ownership.nodes {
            let mut node = NodeInfo::default();
            node.id = format!("n{id}");
            node.address = address;
            node.state = state;
            nodes.insert(id, node);
        }
        let mut info = ClusterInfo::default();
        let mut owners = ownership.owners.into_iter();
        for topic in &topics {
            for (partition, owner) in (0..topic.log.partitions).zip(&mut owners) {
                match owner.and_then(|owner| nodes.get_mut(&owner)) {
                    Some(node) => add(&mut node.owns, topic.name(), partition),
                    None => add(&mut info.unowned, topic.name(), partition),
                }
            }
        }
        info.answered_by = format!("n{}", placement.node_id());
        info.leader = format!("n{}", placement.leader());
        info.nodes = nodes.into_values().collect();
        Ok(info)
    }
}

fn add(list: &mut Vec<Partitions>, topic: &str, partition: u16) {
    if list.last().is_none_or(|last| last.topic != topic) {
        list.push(Partitions::new(topic));
    }
    if let Some(last) = list.last_mut() {
        last.partitions.push(partition);
    }
}
