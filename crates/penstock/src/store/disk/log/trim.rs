//! Freeing segments from the front of a topic, and deleting the files of those that have gone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::index::ClosedSegment;
use super::topic::{Topic, View};
use crate::store::{Extent, StoreResult, Trim};

impl Topic {
    /// `topics` is how many share the budget for active segments.
    pub fn trim(&self, trim: &Trim, topics: u64) -> StoreResult<Extent> {
        // Freeing comes first, because on a full disk it makes the room that a roll needs.
        self.free(trim)?;
        let mut writer = self.writer()?;
        if self.wants_roll(trim, topics) {
            // Unlike an append, this may use the disk's reserve.
            self.write(&mut writer, &[], |name| self.dir.open(&name.log()).map(Arc::new))?;
            self.roll(&mut writer)?;
            drop(writer);
            self.free(trim)?;
        }
        Ok(self.extent())
    }

    fn wants_roll(&self, trim: &Trim, topics: u64) -> bool {
        let View { active, unflushed, .. } = &*self.view.lock();
        let mut firsts = active.entries.iter().zip(&trim.young_from).enumerate();
        let is_old = firsts.any(|(partition, (entries, &young_from))| {
            entries.first().or(unflushed.of(partition).first()).is_some_and(|first| {
                first.head.published_at_ms < trim.roll_before_ms || first.head.end() <= young_from
            })
        });
        let budget = self.shared.tuning.active_weight;
        let is_crowding = self.shared.active_weight.load(Relaxed) > budget
            && active.weight() > budget / topics.max(1);
        is_old || (is_crowding && active.records > 0)
    }

    /// Deletes the closed segments at the front that hold nothing that must stay.
    fn free(&self, trim: &Trim) -> StoreResult<()> {
        let mut writer = self.writer()?;
        let (count, first_kept) = {
            let view = self.view.lock();
            let count = view.closed.iter().take_while(|segment| is_spent(trim, segment)).count();
            (count, view.name_at(count).first)
        };
        if first_kept > writer.manifest.first {
            let last = writer.manifest.last;
            writer.manifest.set(&self.dir, first_kept, last)?;
        }
        if count > 0 {
            writer.manifest.sync(&self.dir)?;
            self.replace_closed(0..count, None);
        }
        drop(writer);
        self.delete_garbage()
    }

    /// Takes closed segments out of the view. The caller holds the writer.
    pub fn replace_closed(&self, positions: Range<usize>, new: Option<ClosedSegment>) {
        let _no_readers = self.readable.write();
        let view = &mut *self.view.lock();
        for gone in view.closed.drain(positions.clone()) {
            view.closed_usage -= gone.usage;
            self.shared.caches.forget((self.id, gone.name), gone.spans.len());
            self.garbage.lock().push(gone.name);
        }
        if let Some(new) = new {
            view.closed_usage += new.usage;
            view.closed.insert(positions.start, Arc::new(new));
        }
    }

    /// What cannot be deleted now is kept for the next call.
    pub fn delete_garbage(&self) -> StoreResult<()> {
        let mut garbage = {
            let mut writer = self.writer()?;
            if self.garbage.lock().is_empty() {
                return Ok(());
            }
            // What took their place must outlast a power cut first.
            writer.manifest.sync(&self.dir)?;
            std::mem::take(&mut *self.garbage.lock())
        };
        // Deleting large files is slow, so appends do not wait for it.
        let mut outcome = Ok(());
        garbage.retain(|name| {
            let removed = name.files().iter().try_for_each(|file| self.dir.remove(file));
            removed.map_err(|error| outcome = Err(error)).is_err()
        });
        self.garbage.lock().append(&mut garbage);
        outcome
    }
}

fn is_spent(trim: &Trim, segment: &ClosedSegment) -> bool {
    let mut spans = segment.spans.iter().enumerate();
    spans.all(|(partition, span)| {
        span.sequences.is_empty() || span.sequences.end <= trim.cut(partition)
    })
}
