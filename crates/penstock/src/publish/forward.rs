//! Splitting a request among the owners of its partitions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use penstock_core::api::ErrorKind;
use serde::{Deserialize, Serialize};

use super::Publisher;
use super::prepared::Prepared;
use super::request::{Checks, Request, Shape};
use crate::base::error::{Error, Result};
use crate::base::intake::Reservation;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::topic::{Placed, Topic};
use crate::store::{PartitionId, TopicId};

/// Stores messages. Each owner stores all of its part or none, so what is stored of a request is a
/// prefix of each key's messages.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    topic: TopicId,
    passed: Checks,
}

impl PartitionRpc for Append {
    const NAME: &'static str = "append";
    const IS_REPEATABLE: bool = false;
    type Handler = Publisher;
    type Item = Prepared;
    type Done = Vec<Placed>;

    async fn run(
        &self,
        publisher: &Arc<Publisher>,
        work: Work<'_, Prepared>,
    ) -> Result<Self::Done> {
        let topic = publisher.catalog.topic_by_id(self.topic).ok_or(Error::Moved)?;
        let mut all = Prepared::default();
        for (_, part) in work {
            part.messages.iter().for_each(|message| all.push(part, message));
        }
        // The node that took the request has set memory aside for it, and knows the indexes.
        let request = Request::new(all, self.passed, Shape::Single, Reservation::default());
        let queue = publisher.queues.of(&topic, &publisher.catalog);
        publisher.append_here(&topic, &queue, Arc::new(request)).await
    }
}

impl Publisher {
    pub(super) async fn append_at_owners(
        self: &Arc<Self>,
        topic: &Topic,
        request: &Request,
    ) -> Result<Vec<Placed>> {
        let prepared = &request.prepared;
        let mut parts = BTreeMap::<_, Prepared>::new();
        for message in &prepared.messages {
            let id = PartitionId { topic: topic.log.id, partition: message.partition };
            parts.entry(id).or_default().push(prepared, message);
        }
        let append = Append { topic: topic.log.id, passed: request.passed };
        let mut by_partition = BTreeMap::<u16, VecDeque<Placed>>::new();
        let mut errors = Vec::new();
        for outcome in self.router.run_at_owners(self, &append, parts.into_iter().collect()).await {
            match outcome {
                Ok(part) => {
                    for placed in part {
                        by_partition.entry(placed.partition).or_default().push_back(placed);
                    }
                }
                Err(error) => errors.push(error),
            }
        }
        // Only these two kinds tell a publisher that part of a batch may be stored.
        let may_be_partial =
            |error: &&Error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::DiskFull);
        if let Some(error) = errors.iter().find(may_be_partial) {
            return Err(error.clone());
        }
        match errors.into_iter().next() {
            Some(error) if by_partition.is_empty() => {
                // An owner that refused a message under new settings does not know its index.
                request.recheck(&topic.config())?;
                Err(error)
            }
            Some(error) => Err(Error::unavailable(format!("only part was stored: {error}"))),
            None => {
                let next_of = |partition| by_partition.get_mut(&partition)?.pop_front();
                let in_order: Option<_> = prepared.partitions().map(next_of).collect();
                in_order.ok_or_else(|| Error::not_found("topic", topic.name()))
            }
        }
    }
}
