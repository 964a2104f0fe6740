//! Doing something with dead letters, for an operator or for the bus itself.

use std::sync::Arc;

use penstock_core::api::{Message, Result};
use penstock_core::delivery::{Action, EffectKind, page_of};

use super::EntryChange;
use crate::engine::partition::Machine;
use crate::engine::topic::Topic;
use crate::engine::{Engine, Shape};
use crate::ids::EntryId;
use crate::message::StoredMessage;

impl Engine {
    /// Acts on entries in any order. Returns how many changed, once that is on disk.
    pub(in crate::engine) async fn act_on_entries(
        &self,
        mut ids: Vec<EntryId>,
        action: Action,
    ) -> Result<u64> {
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
    pub(super) async fn act(&self, topic: &Topic, ids: &[EntryId], action: Action) -> Result<u64> {
        let _not_redirecting = self.redirecting.read().await;
        self.apply_action(topic, ids, action).await
    }

    async fn apply_action(&self, topic: &Topic, ids: &[EntryId], action: Action) -> Result<u64> {
        let Some(lane) = ids.first().map(|id| id.lane) else { return Ok(0) };
        let mut count = 0;
        if topic.has_lane(lane) {
            let page = |id: &EntryId| (id.position.partition, page_of(id.position.sequence));
            for ids in ids.chunk_by(|a, b| page(a) == page(b)) {
                let (partition, page) = page(&ids[0]);
                let act = |machine: &mut Machine| {
                    ids.iter().filter(|id| machine.act(lane, id.position.sequence, action)).count()
                };
                count += topic.partitions[usize::from(partition)].with_page(page, act).await?;
            }
        } else if action != Action::Retry {
            let (log, at) = (&topic.log, self.services.clock.now());
            let kind = || EffectKind::Removed { acked: false };
            let remove =
                |&id| EntryChange { id, log: Arc::clone(log), owner: None, at, kind: kind() };
            self.services.commits.add_entries(ids.iter().map(remove).collect());
            count = ids.len();
        }
        self.services.flush().await?;
        Ok(count as u64)
    }

    /// Publishes entries to another topic, and then drops them. If a crash comes between, the entry
    /// stays, and its idempotency key keeps a second redirect from publishing it twice.
    pub(super) async fn redirect(
        self: &Arc<Self>,
        topic: &Topic,
        mut ids: &[EntryId],
        target: &str,
        count: &mut u64,
    ) -> Result<()> {
        while !ids.is_empty() {
            // Nothing else may be done to an entry between its two steps.
            let _redirecting = self.redirecting.write().await;
            let (mut messages, mut moved, mut bytes) = (Vec::new(), Vec::new(), 0);
            while bytes < self.services.budget.reply_bytes()
                && let Some(&id) = ids.split_off_first()
            {
                let entry = self.entry(id).await?.map(|(_, entry)| entry);
                let entry = entry.filter(|entry| !entry.retrying || !topic.has_lane(id.lane));
                let Some((entry, copy)) = entry.zip(topic.log.dead_letter_copy(id).await?) else {
                    continue;
                };
                bytes += copy.stored_bytes();
                let message =
                    again(&copy)?.idempotency_key(format!("{}-{}", id.text(), entry.ordinal));
                let checked = self.topic(target)?.config().admit(&message);
                checked.map_err(|error| error.at(format_args!("dead letter {}", id.text())))?;
                messages.push(message);
                moved.push(id);
            }
            self.publish(target, messages, Shape::Single, None).await?;
            *count += self.apply_action(topic, &moved, Action::Redirect).await?;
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
