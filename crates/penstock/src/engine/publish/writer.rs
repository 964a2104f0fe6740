//! A topic's one writer. It stores whatever has queued up as a group, with one fsync.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::api::{Error, Result};
use penstock_core::delivery::{Revision, Sequence};
use tokio::sync::oneshot;

use super::dedup::Dedup;
use super::group::{Group, Placed};
use super::prepared::Prepared;
use super::{Checks, Shape};
use crate::engine::cluster::moved;
use crate::engine::partition::Partition;
use crate::engine::services::closed;
use crate::engine::topic::{Topic, TopicConfig};
use crate::engine::{Engine, Reservation};
use crate::message::{Batch, Body, Stamp};
use crate::store::StoreError;

/// A group takes no more requests once it has this much.
const GROUP_BYTES: usize = 4 << 20;
/// A group of less than this costs little more than its fsync.
const SMALL_BYTES: usize = 16 << 10;
/// So many lone keyless messages in a row may go to one partition.
const LONGEST_RUN: usize = 32;
/// How often a group is made again, because another node changed the settings meanwhile.
const OUTDATED_TRIES: usize = 50;

#[derive(Default)]
pub(crate) struct Writer {
    queue: Mutex<Queue>,
    /// Held while a group is written. Holding it stops publishes to the topic.
    pub state: tokio::sync::Mutex<WriterState>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// The task runs only while there are jobs, so an idle topic has none.
    running: bool,
    /// How many runs of keyless messages have been placed.
    runs: usize,
    /// How many jobs the largest recent group had.
    crowd: usize,
}

#[derive(Default)]
pub(crate) struct WriterState {
    dedup: Dedup,
    /// Whether the last append failed, so that the log may or may not hold it.
    in_doubt: bool,
    /// Whether the log has gone back, as a database can after a failover.
    has_lost_messages: bool,
}

pub(super) struct Job {
    pub prepared: Prepared,
    passed: Checks,
    shape: Shape,
    reply: oneshot::Sender<Result<Vec<Placed>>>,
    /// Held here, since the job outlives a publisher that hangs up.
    _memory: Reservation,
}

impl Writer {
    /// The write is done by a task of its own, so that it goes on if the caller is dropped.
    pub(super) async fn submit(
        &self,
        engine: &Arc<Engine>,
        topic: &Arc<Topic>,
        prepared: Prepared,
        passed: Checks,
        shape: Shape,
        memory: Reservation,
    ) -> Result<Vec<Placed>> {
        let (reply, replied) = oneshot::channel();
        let idle = {
            let mut queue = self.queue.lock();
            queue.jobs.push_back(Job { prepared, passed, shape, reply, _memory: memory });
            !std::mem::replace(&mut queue.running, true)
        };
        if idle {
            engine.services.tasks.spawn(run(Arc::clone(engine), Arc::clone(topic)));
        }
        replied.await.map_err(|_| closed())?
    }

    /// The first of some runs of keyless messages, which take the partitions in turn. A lone message
    /// goes where the one queued before it went, so that the two share a record.
    pub(super) fn first_run(&self, runs: usize) -> usize {
        let mut queue = self.queue.lock();
        if runs > 1 || queue.jobs.len().is_multiple_of(LONGEST_RUN) {
            queue.runs = queue.runs.wrapping_add(runs);
        }
        queue.runs.wrapping_sub(runs)
    }

    /// Whether the queue holds only the first few of a crowd's small requests. The rest have likely
    /// arrived too, and can share their fsync if they are read first.
    fn expects_more(&self) -> bool {
        let Queue { jobs, crowd, .. } = &*self.queue.lock();
        (1..crowd / 2).contains(&jobs.len())
            && jobs.iter().map(|job| job.prepared.stored_bytes()).sum::<usize>() < SMALL_BYTES
    }

    fn next_jobs(&self) -> Vec<Job> {
        let mut queue = self.queue.lock();
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while bytes < GROUP_BYTES
            && let Some(job) = queue.jobs.pop_front()
        {
            bytes += job.prepared.stored_bytes();
            jobs.push(job);
        }
        queue.running = !jobs.is_empty();
        if queue.running {
            queue.crowd = jobs.len().max(queue.crowd * 7 / 8);
        }
        jobs
    }
}

async fn run(engine: Arc<Engine>, topic: Arc<Topic>) {
    loop {
        if topic.writer.expects_more() {
            tokio::task::yield_now().await;
        }
        let mut state = topic.writer.state.lock().await;
        let jobs = topic.writer.next_jobs();
        if jobs.is_empty() {
            return;
        }
        let mut results = state.write(&engine, &topic, &jobs).await;
        drop(state);
        for _ in 0..OUTDATED_TRIES {
            if !results.as_ref().is_err_and(|error| *error == StoreError::Outdated.into()) {
                break;
            }
            results = Box::pin(write_under_new_settings(&engine, &topic, &jobs)).await;
        }
        let results = results.unwrap_or_else(|error| vec![Err(error); jobs.len()]);
        for (job, result) in jobs.into_iter().zip(results) {
            // The publisher may have gone.
            let _ = job.reply.send(result);
        }
    }
}

async fn write_under_new_settings(
    engine: &Engine,
    topic: &Topic,
    jobs: &[Job],
) -> Result<Vec<Result<Vec<Placed>>>> {
    // Without the writer's lock, which taking in a change may need.
    engine.follow_settings().await?;
    topic.writer.state.lock().await.write(engine, topic, jobs).await
}

impl Engine {
    /// Finds out what failed appends stored, so that it is delivered even if no publish follows.
    pub(in crate::engine) async fn resolve_doubts(&self) {
        for topic in self.all_topics() {
            let Ok(mut state) = topic.writer.state.try_lock() else { continue };
            if let Err(error) = state.resolve_doubt(&topic).await {
                if let Some(cluster) = self.cluster.as_ref().filter(|_| state.has_lost_messages) {
                    cluster.start_afresh(error.detail());
                }
                return;
            }
        }
    }
}

impl WriterState {
    async fn write(
        &mut self,
        engine: &Engine,
        topic: &Topic,
        jobs: &[Job],
    ) -> Result<Vec<Result<Vec<Placed>>>> {
        let services = &engine.services;
        if services.stopped.is_cancelled() {
            return Err(closed());
        }
        // The revision is read first, so that the settings are at least as new as it says.
        let revision = engine.revision();
        let config = topic.config();
        if config.record.deleted {
            return Err(Error::not_found("topic", topic.name()));
        }
        if config.record.closed_until > services.clock.now() {
            return Err(Error::unavailable(format!("topic {} is being deleted", topic.name())));
        }
        engine.check_disk(jobs.iter().map(|job| job.prepared.stored_bytes() as u64).sum())?;
        // Other nodes add to the topic's size.
        self.in_doubt |= services.is_shared && config.record.settings.max_bytes.is_some();
        self.resolve_doubt(topic).await?;
        if jobs.iter().any(|job| job.prepared.has_idempotency_keys()) {
            self.dedup.catch_up(topic).await?;
        }

        let stamp = Stamp { revision, at: services.clock.now() };
        let mut group = Group::new(topic, &config, stamp, jobs);
        let partitions = Vec::from_iter((0..topic.log.partitions).map(|it| topic.partition(it)));
        let mut add = |job: &Job| {
            let mut wanted = job.prepared.messages.iter().map(|it| usize::from(it.partition));
            if wanted.any(|number| partitions[number].is_none()) {
                return Err(moved());
            }
            job.recheck(&config).and_then(|()| group.add(job, &mut self.dedup))
        };
        let results = jobs.iter().map(&mut add).collect();
        self.dedup.check()?;
        self.append(topic, &partitions, group.finish(), revision).await?;
        Ok(results)
    }

    async fn append(
        &mut self,
        topic: &Topic,
        partitions: &[Option<Arc<Partition>>],
        batches: Vec<Arc<Batch>>,
        revision: Revision,
    ) -> Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        let services = &topic.log.services;
        let partition = |batch: &Batch| partitions[usize::from(batch.partition)].as_ref();
        let seal = |batch: &Arc<Batch>| Some(topic.log.seal(batch, partition(batch)?.epoch));
        let records: Vec<_> = batches.iter().map(seal).collect::<Option<_>>().ok_or_else(moved)?;
        let bytes = records.iter().map(|it| (it.index.len() + it.bodies.len()) as u64).sum();
        self.in_doubt = true;
        services.log()?.append(topic.log.id, records, Some(revision)).await?;
        self.in_doubt = false;

        topic.byte_rate.lock().add(services.clock.now(), bytes);
        let mut extent = topic.extent.lock();
        extent.bytes += bytes;
        for batch in &batches {
            let partition = &mut extent.partitions[usize::from(batch.partition)];
            partition.sequences.end = batch.sequences().end;
            partition.last_published_at_ms = batch.published_at_ms;
        }
        drop(extent);
        // With no subscription, nothing is about to read them.
        let is_read = !topic.lanes().is_empty();
        for batch in &batches {
            if is_read {
                services.cache.insert(batch);
            }
            self.dedup.appended(batch);
        }
        for batches in batches.chunk_by(|a, b| a.partition == b.partition) {
            partition(&batches[0]).inspect(|partition| partition.appended(batches));
        }
        Ok(())
    }

    pub async fn resolve_doubt(&mut self, topic: &Topic) -> Result<()> {
        if self.in_doubt {
            self.reload_extent(topic).await?;
        }
        Ok(())
    }

    /// Asks the log what it holds, which shows the outcome of a failed append or of a trim.
    pub async fn reload_extent(&mut self, topic: &Topic) -> Result<()> {
        let extent = topic.log.services.log()?.extent(topic.log.id).await?;
        for partition in topic.partitions() {
            let end = extent.partitions[usize::from(partition.number)].sequences.end;
            let head = partition.peek(|machine| machine.head());
            if end < head {
                (self.in_doubt, self.has_lost_messages) = (true, true);
                let name = topic.name();
                return Err(Error::unavailable(format!(
                    "the store has lost messages of topic {name}"
                )));
            }
            if end > head {
                partition.with(|machine| machine.set_head(end));
            }
        }
        self.in_doubt = false;
        *topic.extent.lock() = extent;
        Ok(())
    }

    /// For each partition, the first message whose idempotency key must still be remembered. The
    /// log is where those keys are stored.
    pub async fn dedup_floors(&mut self, topic: &Topic) -> Result<Vec<Sequence>> {
        self.dedup.catch_up(topic).await?;
        Ok(self.dedup.floors())
    }

    pub fn forget_old_keys(&mut self, topic: &Topic) {
        self.dedup.expire(topic.log.services.clock.now());
    }
}

impl Job {
    fn recheck(&self, config: &TopicConfig) -> Result<()> {
        if config.checks() == self.passed {
            return Ok(());
        }
        self.prepared.messages.iter().enumerate().try_for_each(|(index, message)| {
            let body = Body::read(self.prepared.body(message)).unwrap_or_default();
            let admitted = config.check(body.key.is_some(), body.is_json, body.payload);
            admitted.map_err(|error| self.shape.locate(index, error))
        })
    }
}
