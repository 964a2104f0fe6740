//! The one task that stores what the state machines decide: every partition's changes in one
//! atomic write, with one fsync.

mod flush;

use std::sync::{Arc, Weak};
use std::time::Duration;

use penstock_core::api::Event;
use penstock_core::delivery::{EffectKind, LaneChanges};

pub(crate) use flush::Flusher;

use crate::base::error::{Error, Result};
use crate::base::ids::DeadLetterId;
use crate::base::keyspace::{self, CURSOR, LaneRecord};
use crate::base::services::Services;
use crate::dead_letters::{DeadLetterChange, DeadLetterWriter, DeadLetters, put_failure};
use crate::placement::Placement;
use crate::runtime::events::Events;
use crate::runtime::partition::{CommitQueue, CommitWork, Partition, Unstored};
use crate::stats::Stats;
use crate::store::roster::NodeSlot;
use crate::store::{StoreError, WriteBatch};

const RETRY_AFTER: Duration = Duration::from_millis(200);

pub(crate) struct Committer {
    pub services: Arc<Services>,
    pub queue: Arc<CommitQueue>,
    pub events: Arc<Events>,
    pub placement: Arc<dyn Placement>,
    pub dead_letters: Arc<DeadLetters>,
    pub stats: Arc<Stats>,
}

/// One write, as it is put together.
#[derive(Default)]
struct Commit {
    batch: WriteBatch,
    dead_letters: Vec<DeadLetterChange>,
    events: Vec<Event>,
    /// Whether it has failures, results or dead letters, which make the state grow.
    has_effects: bool,
    /// Each partition that is in it, and the last generation of that partition's changes.
    generations: Vec<(Arc<Partition>, u64)>,
}

impl Committer {
    /// Reads back what each node stores under a slot of its own, before this node writes there.
    pub async fn load(&self, slot: NodeSlot) -> Result<()> {
        self.stats.load(slot).await?;
        self.dead_letters.load(slot).await?;
        self.events.load(slot).await
    }

    /// Commits until it meets an error that trying again cannot mend.
    pub async fn run(self: Arc<Self>) {
        let tasks = &self.services.tasks;
        loop {
            let CommitWork { partitions, closed, flushes } = self.queue.next().await;
            let partitions = partitions.iter().filter_map(Weak::upgrade).chain(closed).collect();
            // A panic is caught here, so that its cause is known before the flushes are dropped.
            match tasks.supervise("the commit task", self.commit(partitions)).await.flatten() {
                Ok(()) => flushes.into_iter().for_each(|flush| _ = flush.send(())),
                // Another node has a partition now, and starts from what was stored before.
                Err(error @ Error::Store(StoreError::Fenced { .. })) => {
                    self.placement.give_up_ownership(&error);
                    return self.queue.abandon(error);
                }
                Err(error) => {
                    tasks.fail(format_args!("acks cannot be stored: {error}"));
                    return;
                }
            }
        }
    }

    async fn commit(&self, partitions: Vec<Arc<Partition>>) -> Result<()> {
        let mut commit = Commit::default();
        for partition in partitions {
            self.add_partition(partition, &mut commit);
        }
        let Commit { mut batch, dead_letters, events, has_effects, generations } = commit;
        self.stats.put_counts(&mut batch);
        if !dead_letters.is_empty() {
            let read = || DeadLetterWriter::read(&self.dead_letters, &dead_letters);
            self.persist(read).await?.write(dead_letters, &mut batch);
        }
        let events = self.events.put_recorded(events, &mut batch);
        if !batch.writes.is_empty() {
            self.persist(|| self.services.commit(batch.clone())).await?;
        }

        if has_effects {
            // Should this fail, the last measurement stands.
            let _ = self.services.measure_space();
        }
        self.events.announce(events);
        for (partition, generation) in generations {
            partition.confirm_stored(generation);
        }
        Ok(())
    }

    /// Tries until it works or can never work. The machines have moved on already, so their changes
    /// cannot be dropped. Meanwhile nothing is confirmed, and those who wait are told why.
    async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            match attempt().await {
                Ok(value) => {
                    self.queue.set_health(None);
                    return Ok(value);
                }
                // A node that may have lost its partitions cannot tell damage from the new owner's
                // work. Its heartbeat will find out, and end this task if it has.
                Err(error) if error.is_permanent() && self.placement.ensure_ownership().is_ok() => {
                    return Err(error);
                }
                Err(error) => self.queue.set_health(Some(error)),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    fn add_partition(&self, partition: Arc<Partition>, commit: &mut Commit) {
        let (unstored, events) = partition.take_unstored();
        commit.events.extend(events);
        let Some(generation) = unstored.last().map(|it| it.changes.generation) else { return };
        commit.batch.fences.push(partition.fence());
        for changes in unstored {
            self.add_changes(&partition, changes, commit);
        }
        commit.generations.push((partition, generation));
    }

    fn add_changes(&self, partition: &Partition, unstored: Unstored, commit: &mut Commit) {
        let Unstored { changes, lanes } = unstored;
        let log = &partition.log;
        if let Some(cursor) = changes.cursor {
            commit
                .batch
                .put(LaneRecord::Summary.of_lane(log.id, partition.number, CURSOR).bytes(), cursor);
        }
        for changes in changes.lanes {
            if let Some(lane) = lanes.get(&changes.lane) {
                self.stats.count(lane, changes.tally);
            }
            put_ledger(partition, changes, &mut commit.batch);
        }
        commit.has_effects |= !changes.effects.is_empty();
        for effect in changes.effects {
            self.stats.record_effect(&effect);
            let position = log.position(partition.number, effect.sequence);
            let id = DeadLetterId { lane: effect.lane, position };
            if let EffectKind::Failed { number, reason, is_retry: false } = effect.kind {
                put_failure(log, id, number, effect.at, reason, &mut commit.batch);
            } else if let EffectKind::Result(json) = effect.kind {
                let key = keyspace::result(effect.lane, position);
                let sealed = log.sealer.seal(&key, json.as_bytes());
                commit.batch.put(key, sealed);
            } else if effect.kind == EffectKind::Cancelled {
                let key = LaneRecord::Cancelled.of_lane(log.id, partition.number, CURSOR);
                commit.batch.put(key.and(effect.sequence).bytes(), Vec::new());
            } else {
                let owner = lanes.get(&effect.lane);
                commit.dead_letters.push(DeadLetterChange {
                    id,
                    log: Arc::clone(log),
                    owner: owner.map(|lane| Arc::clone(&lane.matcher.config)),
                    at: effect.at,
                    kind: effect.kind,
                });
            }
        }
    }
}

/// Adds the pages of a lane's ledger that have changed. An ack is one byte of one of those.
fn put_ledger(partition: &Partition, changes: LaneChanges, batch: &mut WriteBatch) {
    let topic = partition.log.id;
    if let Some(summary) = changes.summary {
        let key = LaneRecord::Summary.of_lane(topic, partition.number, changes.lane);
        match summary {
            Some(summary) => batch.put(key.bytes(), summary),
            None => batch.delete(key.bytes()),
        }
    }
    for page in changes.pages {
        let key = |is_live| {
            LaneRecord::page(is_live).of_page(topic, partition.number, changes.lane, page.number)
        };
        if page.moved {
            batch.delete(key(!page.live));
        }
        batch.put(key(page.live), page.bytes);
    }
}
