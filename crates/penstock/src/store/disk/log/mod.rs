//! The log on disk: a directory of segment files for each topic, and a [shared log](shared) in front.

mod cache;
mod head;
mod index;
mod manifest;
mod names;
mod read;
mod rewrite;
mod segment;
mod shared;
mod survey;
#[cfg(test)]
mod tests;
mod topic;
mod trim;
mod unflushed;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};

use self::cache::Caches;
use self::rewrite::{DiskRewrite, NewSegment};
use self::shared::SharedLog;
pub(crate) use self::shared::SharedSurvey;
pub(super) use self::survey::topics;
pub(crate) use self::survey::{Finding, LogSurvey};
use self::topic::Topic;
use super::dir::{Dir, Handle};
use super::threads::Appends;
use super::{Tuning, blocking};
use crate::store::files::LockGuard;
use crate::store::{
    Epoch, Extent, Log, Part, Record, Rewrite, Start, StoreError, StoreResult, Stretch, TopicId,
    Trim,
};

/// Ends the name of a topic's directory while it is being made or deleted.
const SCRATCH: &str = ".tmp";

/// A larger append goes straight to its segment, since writing it twice would cost more than a sync.
const SHARED_BYTES: usize = 64 << 10;

pub(crate) struct DiskLog(Arc<Topics>);

struct Topics {
    dir: Dir,
    open: RwLock<BTreeMap<TopicId, Arc<Topic>>>,
    /// Held to create or remove a topic.
    changing: Mutex<()>,
    appends: Appends,
    shared_log: SharedLog,
    shared: Arc<Shared>,
}

/// What all topics draw on.
struct Shared {
    tuning: Tuning,
    caches: Caches,
    /// The total of [`segment::Active::weight`].
    active_weight: AtomicU64,
    /// The two files of the shared log, once it has any.
    log_files: Mutex<[Option<Arc<Handle>>; 2]>,
    _lock: Arc<LockGuard>,
}

impl Shared {
    fn new(tuning: Tuning, lock: Arc<LockGuard>) -> Arc<Self> {
        let (caches, active_weight) = (Caches::new(tuning), AtomicU64::new(0));
        Arc::new(Shared { tuning, caches, active_weight, log_files: Mutex::default(), _lock: lock })
    }

    fn log_file(&self, cycle: u64) -> StoreResult<Arc<Handle>> {
        self.log_files.lock()[cycle as usize % 2].clone().ok_or(StoreError::Stopped)
    }
}

impl DiskLog {
    pub(super) fn open(dir: Dir, tuning: Tuning, lock: Arc<LockGuard>) -> StoreResult<DiskLog> {
        let names = dir.list()?.ok_or_else(|| dir.missing(""))?;
        dir.sync()?;
        let shared = Shared::new(tuning, lock);
        let mut open = BTreeMap::new();
        for name in names {
            if let Some(id) = parse_name(&name) {
                open.insert(id, Arc::new(Topic::open(dir.child(&name), id, shared.clone())?));
            } else if name.strip_suffix(SCRATCH).and_then(parse_name).is_some() {
                dir.child(&name).delete()?;
            }
        }
        let shared_log = SharedLog::open(&dir, &open, &shared)?;
        let (open, changing) = (RwLock::new(open), Mutex::new(()));
        Ok(DiskLog(Arc::new(Topics {
            dir,
            open,
            changing,
            appends: Appends::default(),
            shared_log,
            shared,
        })))
    }

    fn topic(&self, topic: TopicId) -> StoreResult<Arc<Topic>> {
        self.0.open.read().get(&topic).cloned().ok_or(StoreError::NoLog { topic })
    }
}

/// The usual name of a topic's directory, and its scratch name.
fn dir_names(id: TopicId) -> (String, String) {
    (format!("{id:016x}"), format!("{id:016x}{SCRATCH}"))
}

fn parse_name(name: &str) -> Option<TopicId> {
    TopicId::from_str_radix(name, 16).ok().filter(|&id| dir_names(id).0 == name)
}

impl Topics {
    fn create(&self, id: TopicId, starts: Vec<Start>) -> StoreResult<()> {
        let _changing = self.changing.lock();
        if self.open.read().contains_key(&id) {
            return Err(StoreError::LogExists { topic: id });
        }
        let (name, scratch) = dir_names(id);
        let (dir, scratch_dir) = (self.dir.child(&name), self.dir.child(&scratch));
        if dir.list()?.is_some() || scratch_dir.list()?.is_some() {
            // An earlier create or remove failed part way.
            self.discard(id)?;
        }
        scratch_dir.make()?;
        Topic::create(&scratch_dir, id, starts)?;
        self.dir.rename(&scratch, &name)?;
        self.dir.sync()?;
        let topic = Topic::open(dir, id, self.shared.clone())?;
        self.open.write().insert(id, Arc::new(topic));
        Ok(())
    }

    fn remove(&self, id: TopicId) -> StoreResult<()> {
        let _changing = self.changing.lock();
        let topic = self.open.write().remove(&id);
        if let Some(topic) = topic {
            topic.close();
        }
        self.discard(id)
    }

    /// The rename is durable before any file goes, so a crash never leaves half a topic.
    fn discard(&self, id: TopicId) -> StoreResult<()> {
        let (name, scratch) = dir_names(id);
        if self.dir.child(&name).list()?.is_some() {
            self.dir.rename(&name, &scratch)?;
        }
        self.dir.sync()?;
        self.dir.child(&scratch).delete()
    }
}

#[async_trait]
impl Log for DiskLog {
    async fn create_from(&self, topic: TopicId, starts: Vec<Start>) -> StoreResult<()> {
        if self.topic(topic).is_err() {
            self.0.shared_log.forget(topic).await?;
        }
        let topics = self.0.clone();
        blocking(move || topics.create(topic, starts)).await
    }

    async fn remove(&self, topic: TopicId) -> StoreResult<()> {
        let topics = self.0.clone();
        blocking(move || topics.remove(topic)).await
    }

    async fn topics(&self) -> StoreResult<Vec<TopicId>> {
        Ok(self.0.open.read().keys().copied().collect())
    }

    async fn extent(&self, topic: TopicId) -> StoreResult<Extent> {
        Ok(self.topic(topic)?.extent())
    }

    async fn append(
        &self,
        topic: TopicId,
        records: Vec<Record>,
        _: Option<u64>,
    ) -> StoreResult<()> {
        let topic = self.topic(topic)?;
        let Topics { appends, shared_log, shared, .. } = &*self.0;
        if topic.has_doubtful_entry.load(Relaxed) {
            shared_log.disown_failures().await?;
            topic.has_doubtful_entry.store(false, Relaxed);
        }
        let bytes = records.iter().map(|record| record.size(Part::Whole)).sum();
        let small = (1..=SHARED_BYTES).contains(&bytes).then(|| shared_log.begin_small_append());
        let wants_to_share = small.as_ref().is_some_and(|append| {
            append.is_crowded || shared.tuning.always_shares || topic.has_unflushed()
        });
        if wants_to_share && topic.may_share(&records)? {
            topic.has_doubtful_entry.store(true, Relaxed);
            let is_stored = shared_log.append(&topic, &records).await?;
            topic.has_doubtful_entry.store(false, Relaxed);
            if is_stored {
                return Ok(());
            }
        }
        appends.run(bytes, move || topic.append(&records)).await
    }

    async fn read(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Range<u64>,
        part: Part,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let topic = self.topic(topic)?;
        blocking(move || topic.read(partition, sequences, part, max_bytes)).await
    }

    async fn read_scattered(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Vec<u64>,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let topic = self.topic(topic)?;
        blocking(move || topic.read_scattered(partition, &sequences, max_bytes)).await
    }

    async fn seek(
        &self,
        topic: TopicId,
        partition: u16,
        from: u64,
        since_ms: u64,
    ) -> StoreResult<u64> {
        let topic = self.topic(topic)?;
        blocking(move || topic.seek(partition, from, since_ms)).await
    }

    async fn trim(&self, topic: TopicId, trim: Trim) -> StoreResult<Extent> {
        let topic = self.topic(topic)?;
        let topics = self.0.open.read().len() as u64;
        blocking(move || topic.trim(&trim, topics)).await
    }

    async fn stretches(&self, topic: TopicId, young_from: Vec<u64>) -> StoreResult<Vec<Stretch>> {
        Ok(self.topic(topic)?.stretches(&young_from))
    }

    async fn rewrite(
        &self,
        topic: TopicId,
        stretches: Vec<Stretch>,
        _: Vec<Epoch>,
    ) -> StoreResult<Box<dyn Rewrite>> {
        let topic = self.topic(topic)?;
        let begun = rewrite::step(topic.clone(), move || NewSegment::begin(topic, &stretches));
        Ok(Box::new(DiskRewrite(Some(begun.await?))))
    }

    async fn scrub(&self) -> StoreResult<bool> {
        let mut topics = Vec::from_iter(self.0.open.read().values().cloned());
        topics.retain(|topic| !topic.garbage.lock().is_empty());
        blocking(move || topics.iter().try_for_each(|topic| topic.delete_garbage())).await?;
        self.0.shared_log.wipe().await
    }
}
