//! Doing something with dead letters, for an operator or for the bus itself.

use std::sync::Arc;

use penstock_core::api::{Error, Message, Result};
use penstock_core::delivery::{Action, Effect, EffectKind, page_of};
use serde::{Deserialize, Serialize};

use crate::engine::cluster::{Errand, Refused, Work, moved};
use crate::engine::partition::Machine;
use crate::engine::topic::Topic;
use crate::engine::{Engine, Shape};
use crate::ids::EntryId;
use crate::message::StoredMessage;

/// An operator's action on sorted entries of one subscription and topic.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct Act {
    pub action: Action,
    /// Where a redirect publishes.
    pub target: Option<String>,
}

impl Errand for Act {
    const NAME: &'static str = "act";
    const IS_REPEATABLE: bool = false;
    type Item = Vec<EntryId>;
    /// How many changed, and why it stopped if it did.
    type Done = (u64, Option<Refused>);

    async fn run(&self, engine: &Arc<Engine>, work: Work<'_, Self::Item>) -> Result<Self::Done> {
        let ids = Vec::from_iter(work.into_iter().flat_map(|it| it.1).copied());
        let Some(topic) = ids.first().and_then(|id| engine.topic_by_id(id.position.topic)) else {
            return Ok((0, None));
        };
        let mut count = 0;
        let outcome = match &self.target {
            Some(target) => engine.redirect(&topic, &ids, target, &mut count).await,
            None => engine.act(&topic, &ids, self.action).await.map(|changed| count = changed),
        };
        Ok((count, outcome.err().map(Refused::from)))
    }
}

impl Engine {
    /// Acts on entries in any order, as far as this node has their partitions. Returns how many
    /// changed, once that is on disk.
    pub(in crate::engine) async fn act_on_entries(
        &self,
        mut ids: Vec<EntryId>,
        action: Action,
    ) -> Result<u64> {
        ids.retain(|id| self.partition_at(id.position.place()).is_some());
        ids.sort_unstable();
        let mut count = 0;
        for ids in ids.chunk_by(|a, b| (a.lane, a.position.topic) == (b.lane, b.position.topic)) {
            if let Some(topic) = self.topic_by_id(ids[0].position.topic) {
                count += self.act(&topic, ids, action).await?;
            }
        }
        Ok(count)
    }

    /// The same, for sorted entries of one subscription and topic.
    async fn act(&self, topic: &Topic, ids: &[EntryId], action: Action) -> Result<u64> {
        let _not_redirecting = self.redirecting.read().await;
        self.apply_action(topic, ids, action).await
    }

    async fn apply_action(&self, topic: &Topic, ids: &[EntryId], action: Action) -> Result<u64> {
        let Some(lane) = ids.first().map(|id| id.lane) else { return Ok(0) };
        let (mut count, mut partitions, has_lane) = (0, Vec::new(), topic.has_lane(lane));
        let page = |id: &EntryId| (id.position.partition, page_of(id.position.sequence));
        for ids in ids.chunk_by(|a, b| page(a) == page(b)) {
            let (number, page) = page(&ids[0]);
            let partition = topic.partition(number).ok_or_else(moved)?;
            let sequences = ids.iter().map(|id| id.position.sequence);
            if has_lane {
                let act =
                    |it: &mut Machine| sequences.filter(|at| it.act(lane, *at, action)).count();
                count += partition.with_page(page, act).await?;
            } else if action != Action::Retry {
                let (at, kind) = (self.services.clock.now(), EffectKind::Removed { acked: false });
                partition.add_effects(sequences.map(|sequence| Effect {
                    lane,
                    sequence,
                    at,
                    kind: kind.clone(),
                }));
                count += ids.len();
            }
            partitions.push(partition);
        }
        // What was done to one that had closed is not in the flush.
        partitions.iter().try_for_each(|partition| partition.check_open())?;
        self.services.flush().await?;
        Ok(count as u64)
    }

    /// Publishes entries to another topic, and then drops them. If a crash comes between, the entry
    /// stays, and its idempotency key keeps a second redirect from publishing it twice.
    async fn redirect(
        self: &Arc<Self>,
        topic: &Topic,
        mut ids: &[EntryId],
        target: &str,
        count: &mut u64,
    ) -> Result<()> {
        while !ids.is_empty() {
            // Nothing else may be done to an entry between its two steps.
            let _redirecting = self.redirecting.write().await;
            let (mut messages, mut sent, mut bytes) = (Vec::new(), Vec::new(), 0);
            while bytes < self.services.budget.reply_bytes()
                && let Some(&id) = ids.split_off_first()
            {
                let found = topic.log.dead_letter_with_copy(id).await?;
                let found = found.filter(|(entry, _)| !entry.retrying || !topic.has_lane(id.lane));
                let Some((entry, copy)) = found else { continue };
                if copy.batch.is_placeholder() {
                    let id = id.text();
                    return Err(Error::conflict(format!(
                        "the message of dead letter {id} was lost to damage; discard or resolve it"
                    )));
                }
                bytes += copy.stored_bytes();
                let message =
                    again(&copy)?.idempotency_key(format!("{}-{}", id.text(), entry.ordinal));
                let checked = self.topic(target)?.config().admit(&message);
                checked.map_err(|error| error.at(format_args!("dead letter {}", id.text())))?;
                messages.push(message);
                sent.push(id);
            }
            self.publish(target, messages, Shape::Single, None).await?;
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
