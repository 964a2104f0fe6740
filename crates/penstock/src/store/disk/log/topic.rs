//! One topic's segments: recovery, appends, rolling and trimming.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};

use super::Shared;
use super::index::{ClosedSegment, Draft, index_name};
use super::manifest::Manifest;
use super::segment::{self, Active, segment_name};
use crate::store::disk::dir::{Dir, Handle};
use crate::store::disk::frames::Tail;
use crate::store::rules::{Tip, advance};
use crate::store::{
    Extent, PartitionExtent, Record, Start, StoreError, StoreResult, TopicId, Trim,
};

/// The locks are taken in the order of their fields.
pub(super) struct Topic {
    pub id: TopicId,
    pub dir: Dir,
    /// Held across writes. `None` once the topic is removed.
    writer: Mutex<Option<Writer>>,
    /// Readers share it, and segments leave the view only under it. False once the topic is removed.
    pub readable: RwLock<bool>,
    /// Never held across file calls, so that async threads can take it.
    pub view: Mutex<View>,
    pub shared: Arc<Shared>,
}

struct Writer {
    manifest: Manifest,
    tail: Tail,
}

/// What is durably stored.
pub(super) struct View {
    pub closed: VecDeque<Arc<ClosedSegment>>,
    closed_bytes: u64,
    pub active: Active,
}

impl Topic {
    pub fn create(dir: &Dir, id: TopicId, starts: Vec<Start>) -> StoreResult<()> {
        Active::create(dir, id, 0, starts.into_iter().map(Tip::from).collect())?;
        Manifest::create(dir)?;
        dir.sync()
    }

    pub fn open(dir: Dir, id: TopicId, shared: Arc<Shared>) -> StoreResult<Topic> {
        let names = dir.list()?.unwrap_or_default();
        let mut manifest = Manifest::find(&dir, &names)?;
        let closed = (manifest.first..manifest.last)
            .map(|number| ClosedSegment::open(&dir, id, number).map(Arc::new))
            .collect::<StoreResult<VecDeque<_>>>()?;
        let (active, tail) = Active::recover(&dir, id, manifest.last)?;
        let closed_bytes = closed.iter().map(|segment| segment.bytes).sum();
        let view = View { closed, closed_bytes, active };
        view.check_for_gaps(&dir)?;
        remove_strays(&dir, &names, &mut manifest)?;

        shared.active_weight.fetch_add(view.active.weight(), Relaxed);
        let writer = Mutex::new(Some(Writer { manifest, tail }));
        Ok(Topic { id, dir, writer, readable: RwLock::new(true), view: Mutex::new(view), shared })
    }

    /// Waits for calls in progress, and refuses later ones.
    pub fn close(&self) {
        *self.writer.lock() = None;
        *self.readable.write() = false;
        let view = self.view.lock();
        self.shared.active_weight.fetch_sub(view.active.weight(), Relaxed);
        for number in view.first_number()..=view.active.number {
            self.shared.caches.forget((self.id, number), view.active.tips.len());
        }
    }

    pub fn file(&self, number: u64) -> StoreResult<Arc<Handle>> {
        self.shared.caches.file((self.id, number), || self.dir.open(&segment_name(number)))
    }

    pub fn extent(&self) -> Extent {
        let view = self.view.lock();
        let partitions = view.active.tips.iter().enumerate().map(|(partition, tip)| {
            let sequences = view.start(0, partition)..tip.end;
            PartitionExtent { sequences, last_published_at_ms: tip.published_at_ms }
        });
        Extent { partitions: partitions.collect(), bytes: view.closed_bytes + view.active.bytes }
    }

    pub fn append(&self, records: &[Record]) -> StoreResult<()> {
        let mut writer = self.writer.lock();
        let writer = writer.as_mut().ok_or(StoreError::NoLog { topic: self.id })?;
        let (stored, index_bytes) = {
            let active = &self.view.lock().active;
            advance(self.id, &active.tips, records)?;
            (active.records, active.index_bytes)
        };
        if records.is_empty() {
            return Ok(());
        }
        let tuning = &self.shared.tuning;
        let full = writer.tail.end() >= tuning.segment_bytes
            || stored >= tuning.segment_records
            || index_bytes >= tuning.segment_bytes / 8;
        if writer.tail.sync_failed() || (full && stored > 0) {
            self.roll(writer)?;
        }
        writer.manifest.sync(&self.dir)?;
        let file = self.file(writer.manifest.last)?;
        let entries = segment::append(&file, &mut writer.tail, records)?;

        let active = &mut self.view.lock().active;
        let before = active.weight();
        for (entry, record) in entries.into_iter().zip(records) {
            active.add(entry, &record.index);
        }
        self.shared.active_weight.fetch_add(active.weight() - before, Relaxed);
        Ok(())
    }

    /// Closes the active segment and starts the next. Until the manifest changes, the new files are
    /// strays that a retry overwrites and recovery deletes.
    fn roll(&self, writer: &mut Writer) -> StoreResult<()> {
        let (number, len) = (writer.manifest.last, writer.tail.end());
        let (draft, tips) = {
            let active = &self.view.lock().active;
            (Draft::of(self.id, active, len), active.tips.clone())
        };
        let closed = draft.write(&self.dir)?;
        let (next, tail) = Active::create(&self.dir, self.id, number + 1, tips)?;
        self.dir.sync()?;
        writer.manifest.set(&self.dir, writer.manifest.first, number + 1)?;
        writer.tail = tail;
        {
            let mut view = self.view.lock();
            self.shared.active_weight.fetch_sub(view.active.weight(), Relaxed);
            view.closed_bytes += closed.bytes;
            view.closed.push_back(Arc::new(closed));
            view.active = next;
        }
        writer.manifest.sync(&self.dir)?;
        // Only gives back the zeros written ahead.
        let _ = self.file(number).and_then(|file| file.set_len(len));
        Ok(())
    }

    /// `topics` is how many share the budget for active segments.
    pub fn trim(&self, trim: &Trim, topics: u64) -> StoreResult<Extent> {
        // Freeing comes first, because on a full disk it makes the room that a roll needs.
        self.free(trim)?;
        let mut guard = self.writer.lock();
        let writer = guard.as_mut().ok_or(StoreError::NoLog { topic: self.id })?;
        if self.wants_roll(trim, topics) {
            self.roll(writer)?;
            drop(guard);
            self.free(trim)?;
        }
        Ok(self.extent())
    }

    fn wants_roll(&self, trim: &Trim, topics: u64) -> bool {
        let active = &self.view.lock().active;
        let mut heads = active.entries.iter().filter_map(|entries| Some(entries.first()?.head));
        let old = heads.any(|head| head.published_at_ms < trim.roll_before_ms);
        let spent = active.tips.iter().enumerate().all(|(partition, tip)| {
            active.entries[partition].is_empty()
                || may_free(trim, partition, tip.end, tip.published_at_ms)
        });
        let budget = self.shared.tuning.active_weight;
        let crowding = self.shared.active_weight.load(Relaxed) > budget
            && active.weight() > budget / topics.max(1);
        active.records > 0 && (old || spent || crowding)
    }

    /// Deletes the closed segments at the front that hold nothing that must stay.
    fn free(&self, trim: &Trim) -> StoreResult<()> {
        let mut guard = self.writer.lock();
        let writer = guard.as_mut().ok_or(StoreError::NoLog { topic: self.id })?;
        let (first, count, partitions) = {
            let view = self.view.lock();
            let spent = view.closed.iter().take_while(|segment| is_spent(trim, segment));
            (view.first_number(), spent.count(), view.active.tips.len())
        };
        if count == 0 {
            return Ok(());
        }
        let keep = first + count as u64;
        if keep > writer.manifest.first {
            writer.manifest.set(&self.dir, keep, writer.manifest.last)?;
        }
        writer.manifest.sync(&self.dir)?;
        {
            let _no_readers = self.readable.write();
            let mut view = self.view.lock();
            view.closed_bytes -= view.closed.drain(..count).map(|gone| gone.bytes).sum::<u64>();
        }
        // Deleting large files is slow, and appends need not wait for it.
        drop(guard);
        let removals = (first..keep).map(|number| {
            self.shared.caches.forget((self.id, number), partitions);
            self.dir.remove(&segment_name(number)).and(self.dir.remove(&index_name(number)))
        });
        // One failure does not keep the other files from going.
        let outcomes: Vec<_> = removals.collect();
        outcomes.into_iter().collect()
    }
}

fn may_free(trim: &Trim, partition: usize, end: u64, published_at_ms: u64) -> bool {
    trim.keep_from.get(partition).is_some_and(|&keep_from| end <= keep_from)
        && published_at_ms < trim.keep_since_ms
}

fn is_spent(trim: &Trim, segment: &ClosedSegment) -> bool {
    segment.spans.iter().enumerate().all(|(partition, span)| {
        span.sequences.is_empty()
            || may_free(trim, partition, span.sequences.end, span.last_published_at_ms)
    })
}

impl View {
    fn first_number(&self) -> u64 {
        self.active.number - self.closed.len() as u64
    }

    /// Where a partition begins in the segment at a position; the active one is the last.
    fn start(&self, position: usize, partition: usize) -> u64 {
        match self.closed.get(position) {
            Some(segment) => segment.spans[partition].sequences.start,
            None => self.active.start(partition),
        }
    }

    fn check_for_gaps(&self, dir: &Dir) -> StoreResult<()> {
        // From the back, so that each segment is compared with one whose shape is already checked.
        for (position, segment) in self.closed.iter().enumerate().rev() {
            let ends = segment.spans.iter().map(|span| span.sequences.end);
            let partitions = 0..self.active.tips.len();
            if !ends.eq(partitions.map(|partition| self.start(position + 1, partition))) {
                let next = segment_name(segment.number + 1);
                return Err(dir.damaged(&next, "it does not follow the segment before it"));
            }
        }
        Ok(())
    }
}

/// Deletes what an interrupted roll or trim left behind.
fn remove_strays(dir: &Dir, names: &[String], manifest: &mut Manifest) -> StoreResult<()> {
    for name in names {
        let Some(number) = name.split('.').next().and_then(|stem| stem.parse().ok()) else {
            continue;
        };
        let is_segment = *name == segment_name(number);
        if is_segment && number > manifest.last && segment::holds_records(dir, number)? {
            return Err(dir.damaged(name, "it holds records, but the list of segments lacks it"));
        }
        let stray_segment = is_segment && !(manifest.first..=manifest.last).contains(&number);
        let stray_index =
            *name == index_name(number) && !(manifest.first..manifest.last).contains(&number);
        if stray_segment || stray_index {
            manifest.sync(dir)?;
            dir.remove(name)?;
        }
    }
    Ok(())
}
