//! The thread that writes the shared log. Appends that arrive during one sync share the next.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::entry::Entry;
use super::{DIR, MARK, exists};
use crate::store::disk::dir::Dir;
use crate::store::disk::journal::{self, Journal, Size, Wipe};
use crate::store::disk::log::Shared;
use crate::store::disk::log::topic::Topic;
use crate::store::{StoreError, StoreResult, TopicId};

/// A group takes no more appends once it has this many bytes.
const GROUP_BYTES: usize = 512 << 10;
/// Syncs of different files at once share the file system's own commits.
const FLUSHING_THREADS: usize = 4;
const FLUSH_AGAIN_AFTER: Duration = Duration::from_secs(5);

type Reply = oneshot::Sender<StoreResult<bool>>;
/// The topics that have records in a cycle. Some may be gone.
type Mentions = BTreeMap<TopicId, Weak<Topic>>;

pub(super) struct Request {
    pub task: Task,
    pub reply: Reply,
}

pub(super) enum Task {
    Append { topic: Arc<Topic>, entry: Entry, bytes: Vec<u8> },
    DisownFailures,
    Forget(TopicId),
    Wipe(Wipe),
}

struct Append {
    topic: Arc<Topic>,
    entry: Entry,
    bytes: Vec<u8>,
    reply: Reply,
}

pub(super) struct Writer {
    logs: Dir,
    shared: Arc<Shared>,
    /// `None` until its files have been made.
    journal: Option<Journal>,
    /// For the cycle before, and for this one.
    mentions: [Arc<Mentions>; 2],
    /// Whether all that the cycle before holds is in segments, so that its file can be reused.
    is_flushed: bool,
    flushing: Option<JoinHandle<StoreResult<()>>>,
    flush_failed_at: Option<Instant>,
    /// Whether the [`MARK`] is known to be on disk.
    is_marked: bool,
    /// Whether a write has failed in this cycle, and may be in the file all the same.
    has_failed: bool,
}

impl Writer {
    pub fn recover(
        logs: Dir,
        topics: &BTreeMap<TopicId, Arc<Topic>>,
        shared: Arc<Shared>,
    ) -> StoreResult<Self> {
        let (mentions, journal) = Default::default();
        let mut writer = Self {
            logs,
            shared,
            journal,
            mentions,
            is_flushed: false,
            flushing: None,
            flush_failed_at: None,
            is_marked: false,
            has_failed: false,
        };
        if exists(&writer.logs)? {
            writer.open(topics)?;
        }
        Ok(writer)
    }

    fn open(&mut self, topics: &BTreeMap<TopicId, Arc<Topic>>) -> StoreResult<()> {
        let (dir, mut mentions) = (self.logs.child(DIR), [Mentions::new(), Mentions::new()]);
        // A killed process may have renamed a file here and not synced that.
        dir.sync()?;
        let replay = |cycle: u64, mut offset: u64, mut body: &[u8]| {
            while !body.is_empty() {
                let Some(entry) = Entry::read(body) else { return false };
                let topic = topics.get(&entry.topic);
                mentions[cycle as usize % 2]
                    .insert(entry.topic, topic.map(Arc::downgrade).unwrap_or_default());
                if topic.is_some_and(|topic| !topic.restore_shared(cycle, entry.locations(offset)))
                {
                    return false;
                }
                (offset, body) = (offset + entry.len(), &body[entry.len() as usize..]);
            }
            true
        };
        let size = Size { capacity: self.shared.tuning.shared_log_bytes, filled: 0 };
        let journal = Journal::recover(&dir, size, None, replay)?;
        for cycle in [0, 1] {
            self.open_for_readers(cycle)?;
        }
        mentions.rotate_left((journal.cycle() as usize + 1) % 2);
        (self.mentions, self.journal) = (mentions.map(Arc::new), Some(journal));
        Ok(())
    }

    fn open_for_readers(&self, cycle: u64) -> StoreResult<()> {
        let file = self.logs.child(DIR).open(journal::name(cycle))?;
        self.shared.log_files.lock()[cycle as usize % 2] = Some(Arc::new(file));
        Ok(())
    }

    /// The directory gets its name once it is whole.
    fn create(&mut self) -> StoreResult<()> {
        if self.logs.child(DIR).list()?.is_none() {
            let name = format!("{DIR}.tmp");
            let draft = self.logs.child(&name);
            draft.make()?;
            Journal::create(&draft, 0)?;
            draft.sync()?;
            self.logs.rename(&name, DIR)?;
        }
        self.logs.sync()?;
        self.open(&BTreeMap::new())
    }

    pub fn has_files(&self) -> bool {
        self.journal.is_some()
    }

    pub fn mentions(&self, topic: TopicId) -> bool {
        self.mentions.iter().any(|cycle| cycle.contains_key(&topic))
    }

    pub fn run(mut self, queue: &Receiver<Request>) {
        self.start_flush();
        while let Ok(first) = queue.recv() {
            let (mut group, mut group_bytes) = (Vec::new(), 0);
            for Request { task, reply } in [first].into_iter().chain(queue.try_iter()) {
                if !matches!(task, Task::Append { .. }) {
                    // One of these may be an append that was given up.
                    self.answer(std::mem::take(&mut group));
                }
                match task {
                    Task::Append { topic, entry, bytes } => {
                        group_bytes += bytes.len();
                        group.push(Append { topic, entry, bytes, reply });
                    }
                    Task::DisownFailures => _ = reply.send(self.turn_while(|it| it.has_failed)),
                    Task::Forget(topic) => _ = reply.send(self.turn_while(|it| it.mentions(topic))),
                    Task::Wipe(step) => _ = reply.send(self.wipe(step)),
                }
                if group_bytes >= GROUP_BYTES {
                    break;
                }
            }
            self.answer(group);
        }
        // The folder must not be unlocked while it is being written.
        let _ = self.finish_flush();
    }

    fn answer(&mut self, group: Vec<Append>) {
        if !group.is_empty() {
            let outcome = self.write(&group);
            // The caller may have gone.
            group.into_iter().for_each(|append| _ = append.reply.send(outcome.clone()));
        }
    }

    fn write(&mut self, group: &[Append]) -> StoreResult<bool> {
        let len = group.iter().map(|append| append.bytes.len() as u64).sum();
        // Whatever keeps the shared log from having room, each topic still has its own files.
        let has_room = self.make_room(len).unwrap_or(false);
        let Some(journal) = self.journal.as_mut().filter(|_| has_room) else { return Ok(false) };
        let body = Vec::from_iter(group.iter().map(|append| &append.bytes[..]));
        let mut offset = journal.append(&body).inspect_err(|_| self.has_failed = true)?;
        let mentions = Arc::make_mut(&mut self.mentions[1]);
        for Append { topic, entry, bytes, .. } in group {
            topic.add_shared(journal.cycle(), entry.locations(offset));
            mentions.entry(topic.id).or_insert_with(|| Arc::downgrade(topic));
            offset += bytes.len() as u64;
        }
        Ok(true)
    }

    /// It does not wait for a flush, since a topic's own sync is sooner done.
    fn make_room(&mut self, len: u64) -> StoreResult<bool> {
        if self.journal.is_none() {
            self.create()?;
        }
        if !self.is_marked {
            self.logs.create(MARK)?.sync()?;
            self.logs.sync()?;
            self.is_marked = true;
        }
        if !self.has_failed && self.journal.as_ref().is_some_and(|journal| journal.has_room(len)) {
            return Ok(true);
        }
        if self.flush_failed_at.is_some_and(|it| it.elapsed() < FLUSH_AGAIN_AFTER) {
            return Ok(false);
        }
        if self.flushing.as_ref().is_none_or(JoinHandle::is_finished) {
            if let Err(error) = self.finish_flush() {
                tracing::warn!(%error, "topics cannot share syncs until the shared log is flushed");
                self.flush_failed_at = Some(Instant::now());
                return Ok(false);
            }
            self.start_flush();
        }
        if self.flushing.is_some() {
            return Ok(false);
        }
        self.turn().map(|()| true)
    }

    /// Returns whether the wipe is over.
    fn wipe(&mut self, step: Wipe) -> StoreResult<bool> {
        if let Some(journal) = self.journal.as_mut().filter(|_| step == Wipe::Begin) {
            journal.begin_wiping();
        }
        let is_wiping = |writer: &Self| writer.journal.as_ref().is_some_and(Journal::is_wiping);
        if is_wiping(self) && self.flushing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.turn()?;
        }
        Ok(!is_wiping(self))
    }

    fn turn_while(&mut self, is_needed: impl Fn(&Self) -> bool) -> StoreResult<bool> {
        while is_needed(self) {
            self.turn()?;
        }
        Ok(true)
    }

    fn turn(&mut self) -> StoreResult<()> {
        if self.finish_flush().is_err() || !self.is_flushed {
            flush(&self.mentions[0])?;
            self.is_flushed = true;
        }
        let Some(journal) = &mut self.journal else { return Ok(()) };
        // Until the new file can be read, nothing may be written to it.
        self.has_failed = true;
        let cycle = journal.turn()?;
        self.mentions = [std::mem::take(&mut self.mentions[1]), Arc::default()];
        self.is_flushed = false;
        self.open_for_readers(cycle)?;
        self.has_failed = false;
        self.start_flush();
        Ok(())
    }

    /// If no thread can be started, the next turn does the work itself.
    fn start_flush(&mut self) {
        if self.is_flushed || self.mentions[0].is_empty() || !self.shared.tuning.fold_in_background
        {
            return;
        }
        let topics = Arc::clone(&self.mentions[0]);
        let flush_in_parallel = move || {
            let share = |first| topics.values().skip(first).step_by(FLUSHING_THREADS);
            thread::scope(|scope| {
                let start = |first| {
                    thread::Builder::new().spawn_scoped(scope, move || flush_each(share(first)))
                };
                let threads = Vec::from_iter((0..FLUSHING_THREADS.min(topics.len())).map(start));
                let outcomes = threads.into_iter().map(|it| it.ok()?.join().ok());
                outcomes.map(|it| it.unwrap_or(Err(StoreError::Stopped))).fold(Ok(()), Result::and)
            })
        };
        self.flushing =
            thread::Builder::new().name("penstock-flush".into()).spawn(flush_in_parallel).ok();
    }

    fn finish_flush(&mut self) -> StoreResult<()> {
        let Some(thread) = self.flushing.take() else { return Ok(()) };
        thread.join().unwrap_or(Err(StoreError::Stopped))?;
        self.is_flushed = true;
        Ok(())
    }
}

fn flush(topics: &Mentions) -> StoreResult<()> {
    flush_each(topics.values())
}

/// One topic's failure does not keep the others from being flushed.
fn flush_each<'a>(topics: impl Iterator<Item = &'a Weak<Topic>>) -> StoreResult<()> {
    let outcomes = topics.filter_map(Weak::upgrade).map(|topic| topic.flush());
    outcomes.fold(Ok(()), Result::and)
}
