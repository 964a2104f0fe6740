//! The requests that wait for each topic's writer.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;

use super::request::Request;
use crate::base::error::Result;
use crate::runtime::catalog::Catalog;
use crate::runtime::topic::{Placed, Topic};
use crate::store::TopicId;

/// A group takes no more requests once it has this much.
const GROUP_BYTES: usize = 4 << 20;
/// A group of less than this costs little more than its fsync.
const SMALL_BYTES: usize = 16 << 10;
/// So many lone keyless messages in a row may go to one partition.
const LONGEST_RUN: usize = 32;

/// A topic gets its queue at its first publish.
#[derive(Default)]
pub(crate) struct Queues(RwLock<HashMap<TopicId, Arc<Queue>>>);

impl Queues {
    pub(super) fn of(&self, topic: &Topic, catalog: &Catalog) -> Arc<Queue> {
        if let Some(queue) = self.0.read().get(&topic.log.id) {
            return Arc::clone(queue);
        }
        let mut queues = self.0.write();
        // Dropping those of deleted topics only when the map would grow costs each topic little.
        if queues.len() == queues.capacity() {
            queues.retain(|id, _| catalog.has_topic(*id));
            let kept = queues.len();
            queues.reserve(kept);
        }
        Arc::clone(queues.entry(topic.log.id).or_default())
    }
}

pub(super) struct Job {
    pub request: Arc<Request>,
    pub reply: oneshot::Sender<Result<Vec<Placed>>>,
}

impl Job {
    pub fn stored_bytes(&self) -> usize {
        self.request.prepared.stored_bytes()
    }
}

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The writer runs only while there are jobs, so an idle topic has no task.
    has_writer: bool,
    /// How many runs of keyless messages have been placed.
    runs: usize,
    /// How many jobs the largest recent group had.
    crowd: usize,
}

impl Queue {
    /// Returns whether the caller must start a writer.
    pub fn push(&self, job: Job) -> bool {
        let mut state = self.0.lock();
        state.jobs.push_back(job);
        !std::mem::replace(&mut state.has_writer, true)
    }

    /// The first of some runs of keyless messages, which take the partitions in turn. A lone message
    /// goes where the one queued before it went, so that the two share a record.
    pub fn first_run(&self, runs: usize) -> usize {
        let mut state = self.0.lock();
        if runs > 1 || state.jobs.len().is_multiple_of(LONGEST_RUN) {
            state.runs = state.runs.wrapping_add(runs);
        }
        state.runs.wrapping_sub(runs)
    }

    /// Whether it holds only the first few of a crowd's small requests. The rest have likely
    /// arrived too, and can share their fsync if they are read first.
    pub fn expects_more(&self) -> bool {
        let State { jobs, crowd, .. } = &*self.0.lock();
        (1..crowd / 2).contains(&jobs.len())
            && jobs.iter().map(Job::stored_bytes).sum::<usize>() < SMALL_BYTES
    }

    /// The jobs of the next group. If there are none, the writer must end.
    pub fn next_group(&self) -> Vec<Job> {
        let mut state = self.0.lock();
        let mut jobs = Vec::new();
        let mut bytes = 0;
        while bytes < GROUP_BYTES
            && let Some(job) = state.jobs.pop_front()
        {
            bytes += job.stored_bytes();
            jobs.push(job);
        }
        state.has_writer = !jobs.is_empty();
        if state.has_writer {
            state.crowd = jobs.len().max(state.crowd * 7 / 8);
        }
        jobs
    }
}
