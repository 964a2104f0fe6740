//! Leases between being granted and reaching a worker.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_core::api::Category;
use penstock_core::delivery::{
    Fault, Grant, LaneId, Millis, NextTry, Terms, expiry_reason, page_of,
};
use penstock_core::units::millis;
use tokio::time::Instant;

use super::Consumer;
use super::reply_memory::ReplyMemory;
use super::results::{Givers, NO_RESULTS};
use crate::base::error::{Error, Result};
use crate::base::ids::DeadLetterId;
use crate::base::message::{Delivery, StoredMessage};
use crate::dead_letters;
use crate::runtime::partition::{Machine, Partition};
use crate::runtime::subscription::Subscription;
use crate::runtime::topic::TopicConfig;

/// Dropping this gives the leases back, so that none goes to a worker that has hung up.
pub(crate) struct Leased {
    subscription: Arc<Subscription>,
    terms: Terms,
    asked_at: Instant,
    parts: Vec<Part>,
}

struct Part {
    partition: Arc<Partition>,
    grants: Vec<Grant>,
    /// One for each grant, once they are loaded.
    messages: Vec<StoredMessage>,
}

/// How much memory a reply has taken so far.
struct Room<'a, 'b> {
    limit_bytes: usize,
    /// `None` if the caller accounts for the memory itself.
    memory: Option<&'a mut ReplyMemory<'b>>,
    message_bytes: usize,
    /// A message keeps its whole batch in memory.
    batch_bytes: usize,
}

impl Room<'_, '_> {
    fn is_full(&self) -> bool {
        self.message_bytes >= self.limit_bytes
            || self.memory.as_ref().is_some_and(|it| it.is_full())
    }
}

impl Leased {
    pub fn new(subscription: Arc<Subscription>, terms: Terms) -> Self {
        Self { subscription, terms, asked_at: Instant::now(), parts: Vec::new() }
    }

    pub fn add(&mut self, partition: Arc<Partition>, grants: Vec<Grant>) {
        if !grants.is_empty() {
            self.parts.push(Part { partition, grants, messages: Vec::new() });
        }
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(|part| part.grants.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(|part| part.grants.is_empty())
    }

    /// The size of the messages that have been loaded.
    pub fn stored_bytes(&self) -> usize {
        self.parts.iter().flat_map(|part| &part.messages).map(StoredMessage::stored_bytes).sum()
    }

    /// Reads the messages, and keeps the leases of those that may and can be delivered.
    pub async fn load(
        &mut self,
        consumer: &Consumer,
        limit_bytes: usize,
        memory: Option<&mut ReplyMemory<'_>>,
    ) -> Result<()> {
        let lane = self.subscription.id;
        let config = self.subscription.config();
        let has_prerequisites = !config.record.edges.is_empty();
        let max_age = config.record.settings.max_age.map(millis);
        let mut room = Room { limit_bytes, memory, message_bytes: 0, batch_bytes: 0 };
        for part in &mut self.parts {
            let generation = part.grants.iter().map(|grant| grant.after_generation).max();
            if let Err(error) = part.partition.until_stored(generation.unwrap_or(0)).await {
                if part.partition.ensure_open().is_ok() {
                    return Err(error);
                }
                continue;
            }
            let givers = part
                .may_have_results(lane, has_prerequisites)
                .then(|| Givers::before(&consumer.catalog, lane));
            let loaded = part.read(lane, has_prerequisites, givers, &mut room).await;
            match consumer.catalog.topic_by_id(part.partition.log.id) {
                // A deleted topic's log goes, and its leases with it. So does an erased message.
                Some(topic)
                    if loaded.is_ok() || !(topic.is_deleted() || part.has_lost_a_lease(lane)) =>
                {
                    loaded?;
                    let now = consumer.services.clock.now();
                    part.drop_undeliverable(lane, &topic.config(), max_age, now).await?;
                }
                _ => part.release_from(lane, 0),
            }
        }
        if let Some(average) = room.message_bytes.checked_div(self.len()) {
            self.subscription.message_bytes.store(average.max(1), Ordering::Relaxed);
        }
        // Reading takes time, in which a partition may have gone to another node.
        self.parts.retain(|part| part.partition.ensure_open().is_ok());
        consumer.router.placement.ensure_ownership()
    }

    /// The deliveries, whose leases are now the caller's. Each key's run is together and in order.
    pub fn hand_over(mut self, consumer: &Consumer) -> Vec<Delivery> {
        consumer.stats.record_deliveries(&self.subscription, self.len());
        let lease_end = consumer.lease_end(&self.subscription, self.terms, self.asked_at);
        let deliver = |(grant, message): (Grant, _)| Delivery {
            message,
            token: grant.token,
            attempt: grant.attempt,
            replayed: grant.replay,
            lease_end: Arc::clone(&lease_end),
        };
        let mut deliveries = Vec::with_capacity(self.len());
        for part in self.parts.drain(..) {
            deliveries.extend(part.grants.into_iter().zip(part.messages).map(deliver));
        }
        deliveries
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        self.parts.iter_mut().for_each(|part| part.release_from(self.subscription.id, 0));
    }
}

impl Part {
    fn has_lost_a_lease(&self, lane: LaneId) -> bool {
        self.partition.peek(|it| {
            self.grants.iter().any(|grant| !it.is_leased(lane, grant.sequence, grant.token))
        })
    }

    fn may_have_results(&self, lane: LaneId, has_prerequisites: bool) -> bool {
        let mut pages = self.grants.chunk_by(|a, b| page_of(a.sequence) == page_of(b.sequence));
        has_prerequisites
            && self
                .partition
                .peek(|it| pages.any(|page| it.may_have_results(lane, page[0].sequence)))
    }

    /// Reads as many messages as fit, and gives back the rest.
    async fn read(
        &mut self,
        lane: LaneId,
        has_prerequisites: bool,
        givers: Option<Givers>,
        room: &mut Room<'_, '_>,
    ) -> Result<()> {
        let log = Arc::clone(&self.partition.log);
        let number = self.partition.number;
        let sequences: Vec<_> = self.grants.iter().map(|grant| grant.sequence).collect();
        let mut reader = log.reader(number);
        let mut results = VecDeque::new();
        self.messages.reserve(sequences.len());
        for (place, grant) in self.grants.iter().enumerate() {
            if room.is_full() {
                break;
            }
            // The log is read first, since it gives many messages at once.
            let mut read = match reader.find(grant.sequence) {
                Some(message) => Ok(message),
                None => reader.get(&sequences[place..]).await,
            };
            // A dead letter from format 1 may have outlived its message in the log.
            let is_lacking = read.as_ref().ok().is_none_or(|it| it.batch.is_placeholder());
            let may_be_corrected =
                || self.partition.peek(|it| it.may_be_corrected(lane, grant.sequence));
            let may_have_copy = grant.from_dead_letter || grant.replay.is_some();
            if (grant.from_dead_letter && is_lacking) || (may_have_copy && may_be_corrected()) {
                let id = DeadLetterId { lane, position: log.position(number, grant.sequence) };
                read = match (dead_letters::read::copy(&log, id).await?, read) {
                    (Some(copy), _) => Ok(copy),
                    // It is then rejected, so that it does not fail every pull.
                    (None, Err(Error::Damaged(_))) => {
                        Ok(log.placeholder(number, grant.sequence).await)
                    }
                    (None, read) => read,
                };
            }
            let mut message = read?;
            if let Some(givers) = givers.as_ref().filter(|_| results.is_empty()) {
                let rest = sequences[place..].iter().map(|at| log.position(number, *at));
                results = givers.results_of_first(&log, rest).await?.into();
            }
            message.results =
                results.pop_front().or_else(|| has_prerequisites.then(|| Arc::clone(&NO_RESULTS)));
            if room.memory.as_mut().is_some_and(|memory| !memory.try_add(&message)) {
                break;
            }
            room.message_bytes += message.stored_bytes();
            if self.messages.last().is_none_or(|last| !Arc::ptr_eq(&last.batch, &message.batch)) {
                room.batch_bytes += message.batch.memory_bytes();
            }
            let pins_too_much = room.batch_bytes > 2 * room.limit_bytes;
            self.messages.push(if pins_too_much { message.detached() } else { message });
        }
        self.release_from(lane, self.messages.len());
        Ok(())
    }

    fn release_from(&mut self, lane: LaneId, first: usize) {
        self.messages.truncate(first);
        if self.grants.len() > first {
            let release = |machine: &mut Machine| {
                for grant in self.grants.drain(first..) {
                    machine.release(lane, grant.sequence, grant.token);
                }
            };
            // This runs while a panic unwinds too. The machine that panicked is closed by then, and
            // must not be touched: a second panic would abort the program.
            Arc::clone(&self.partition).update_if_open(release);
            self.grants.truncate(first);
        }
    }

    /// Dead-letters what has expired or breaks a newer schema. A retry or a replay is delivered
    /// regardless, unless its message is lost.
    async fn drop_undeliverable(
        &mut self,
        lane: LaneId,
        topic: &TopicConfig,
        max_age: Option<Millis>,
        now: Millis,
    ) -> Result<()> {
        let mut refused = Vec::new();
        for (grant, message) in self.grants.iter().zip(&self.messages) {
            if let Some((category, reason)) = refusal(message, topic, max_age, now)
                && (message.batch.is_placeholder() || self.is_first_try(lane, grant).await?)
            {
                refused.push((
                    *grant,
                    Fault { category, reason, counted: false, next_try: NextTry::Never },
                ));
            }
        }
        self.partition.refuse(lane, &refused).await?;
        self.partition.update(|machine| {
            // The rest of a refused message's run has gone back with it, and a slow disk may have
            // outlasted a lease.
            let is_leased = |grant: &Grant| machine.is_leased(lane, grant.sequence, grant.token);
            if !self.grants.iter().all(is_leased) {
                let all = take(&mut self.grants).into_iter().zip(take(&mut self.messages));
                (self.grants, self.messages) = all.filter(|(grant, _)| is_leased(grant)).unzip();
            }
        });
        Ok(())
    }

    /// Overflow that comes back from the dead letters is on its first try too.
    async fn is_first_try(&self, lane: LaneId, grant: &Grant) -> Result<bool> {
        if grant.replay.is_some() || !grant.from_dead_letter {
            return Ok(grant.replay.is_none());
        }
        let Partition { log, number, .. } = &*self.partition;
        let id = DeadLetterId { lane, position: log.position(*number, grant.sequence) };
        let record = dead_letters::read::record(log, id).await?;
        Ok(record.is_some_and(|record| record.category == Category::Backpressure))
    }
}

fn refusal(
    message: &StoredMessage,
    topic: &TopicConfig,
    max_age: Option<Millis>,
    now: Millis,
) -> Option<(Category, String)> {
    if message.batch.is_placeholder() {
        return Some((Category::Rejected, "its contents were lost to damage".to_owned()));
    }
    if message.meta().within(max_age).is_expired(now) {
        return Some((Category::Expired, expiry_reason(message.meta(), now).to_owned()));
    }
    if message.batch.index.stamp.revision >= topic.record.schema_since {
        return None;
    }
    let body = message.body();
    let error = topic.check_schema(body.is_json, body.payload).err()?;
    Some((Category::Schema, error.to_string()))
}
