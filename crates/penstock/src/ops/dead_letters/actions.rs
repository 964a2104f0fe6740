//! Doing something with dead letters, for an operator or for the bus itself.

use std::sync::Arc;

use penstock_core::api::Message;
use penstock_core::delivery::{Action, Effect, EffectKind, page_of};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::ids::DeadLetterId;
use crate::base::message::StoredMessage;
use crate::base::services::Services;
use crate::dead_letters::read;
use crate::placement::wire::RemoteError;
use crate::placement::{PartitionRpc, RpcTable, Work};
use crate::publish::{Publisher, Shape};
use crate::runtime::catalog::Catalog;
use crate::runtime::partition::{CommitQueue, Machine};
use crate::runtime::topic::Topic;

pub(crate) struct Actions {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub commits: Arc<CommitQueue>,
    pub publisher: Arc<Publisher>,
    /// This is held exclusively while dead letters are published elsewhere and then dropped.
    pub redirecting: tokio::sync::RwLock<()>,
}

/// An operator's action on sorted dead letters of one subscription and topic.
#[derive(Serialize, Deserialize)]
pub(super) struct Act {
    pub action: Action,
    /// Where a redirect publishes.
    pub target: Option<String>,
}

impl PartitionRpc for Act {
    const NAME: &'static str = "act";
    const IS_REPEATABLE: bool = false;
    type Handler = Actions;
    type Item = Vec<DeadLetterId>;
    /// How many changed, and why it stopped if it did.
    type Done = (u64, Option<RemoteError>);

    async fn run(&self, actions: &Arc<Actions>, work: Work<'_, Self::Item>) -> Result<Self::Done> {
        let ids = Vec::from_iter(work.into_iter().flat_map(|it| it.1).copied());
        let Some(topic) = ids.first().and_then(|id| actions.catalog.topic_by_id(id.position.topic))
        else {
            return Ok((0, None));
        };
        let mut count = 0;
        let outcome = match &self.target {
            Some(target) => actions.redirect(&topic, &ids, target, &mut count).await,
            None => actions.act(&topic, &ids, self.action).await.map(|changed| count = changed),
        };
        Ok((count, outcome.err().map(RemoteError::from)))
    }
}

impl Actions {
    pub fn add_rpcs(self: &Arc<Self>, table: &mut RpcTable) {
        table.add_partition_rpc::<Act>(self);
    }

    /// Acts on dead letters in any order, as far as this node has their partitions. Returns how many
    /// changed, once that is on disk.
    pub async fn act_here(&self, mut ids: Vec<DeadLetterId>, action: Action) -> Result<u64> {
        ids.retain(|id| self.catalog.partition(id.position.partition_id()).is_some());
        ids.sort_unstable();
        let mut count = 0;
        for ids in ids.chunk_by(|a, b| (a.lane, a.position.topic) == (b.lane, b.position.topic)) {
            if let Some(topic) = self.catalog.topic_by_id(ids[0].position.topic) {
                count += self.act(&topic, ids, action).await?;
            }
        }
        Ok(count)
    }

    /// The same, for sorted dead letters of one subscription and topic.
    async fn act(&self, topic: &Topic, ids: &[DeadLetterId], action: Action) -> Result<u64> {
        let _not_redirecting = self.redirecting.read().await;
        self.apply_action(topic, ids, action).await
    }

    async fn apply_action(
        &self,
        topic: &Topic,
        ids: &[DeadLetterId],
        action: Action,
    ) -> Result<u64> {
        let Some(lane) = ids.first().map(|id| id.lane) else { return Ok(0) };
        let has_lane = topic.has_lane(lane);
        let mut count = 0;
        let mut partitions = Vec::new();
        let page = |id: &DeadLetterId| (id.position.partition, page_of(id.position.sequence));
        for ids in ids.chunk_by(|a, b| page(a) == page(b)) {
            let (number, page) = page(&ids[0]);
            let partition = topic.partition(number).ok_or(Error::Moved)?;
            let sequences = ids.iter().map(|id| id.position.sequence);
            if has_lane {
                let act =
                    |it: &mut Machine| sequences.filter(|at| it.act(lane, *at, action)).count();
                count += partition.update_with_page(page, act).await?;
            } else if action != Action::Retry {
                let at = self.services.clock.now();
                partition.add_effects(sequences.map(|sequence| Effect {
                    lane,
                    sequence,
                    at,
                    kind: EffectKind::Removed { acked: false },
                }));
                count += ids.len();
            }
            partitions.push(partition);
        }
        // What was done to one that had closed is not in the flush.
        partitions.iter().try_for_each(|partition| partition.ensure_open())?;
        self.commits.flush().await?;
        Ok(count as u64)
    }

    /// Publishes dead letters to another topic, and then drops them. If a crash comes between, one
    /// stays, and its idempotency key keeps a second redirect from publishing it twice.
    async fn redirect(
        &self,
        topic: &Topic,
        mut ids: &[DeadLetterId],
        target: &str,
        count: &mut u64,
    ) -> Result<()> {
        while !ids.is_empty() {
            // Nothing else may be done to a dead letter between its two steps.
            let _redirecting = self.redirecting.write().await;
            let mut messages = Vec::new();
            let mut sent = Vec::new();
            let mut bytes = 0;
            while bytes < self.services.budget.reply_bytes()
                && let Some(&id) = ids.split_off_first()
            {
                let found = read::record_and_copy(&topic.log, id).await?;
                let found =
                    found.filter(|(record, _)| !record.retrying || !topic.has_lane(id.lane));
                let Some((record, copy)) = found else { continue };
                if copy.batch.is_placeholder() {
                    let id = id.text();
                    return Err(Error::conflict(format!(
                        "the message of dead letter {id} was lost to damage; discard or resolve it"
                    )));
                }
                bytes += copy.stored_bytes();
                let message =
                    again(&copy)?.idempotency_key(format!("{}-{}", id.text(), record.ordinal));
                let checked = self.catalog.topic(target)?.config().admit(&message);
                checked.map_err(|error| error.at(format_args!("dead letter {}", id.text())))?;
                messages.push(message);
                sent.push(id);
            }
            self.publisher.publish(target, messages, Shape::Single, None).await?;
            *count += self.apply_action(topic, &sent, Action::Redirect).await?;
        }
        Ok(())
    }
}

/// The message as it was published, less its `ttl` and `delay`, which belong to that time.
fn again(stored: &StoredMessage) -> Result<Message> {
    let mut message = Message::bytes(stored.payload().to_vec(), stored.content_type())?;
    message.key = stored.key().map(str::to_owned);
    message.event_type = stored.event_type().map(str::to_owned);
    message.traceparent = stored.body().traceparent.map(str::to_owned);
    message.headers = stored.headers().map(|(name, value)| (name.into(), value.into())).collect();
    Ok(message)
}
