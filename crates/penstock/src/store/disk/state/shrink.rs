//! Giving back the space of deleted entries, by copying the rest to a new file.
//!
//! redb reuses free pages but seldom returns them, and its own compaction shuts out every reader
//! until it ends. This copy goes a step at a time, between folds, while reads use the old file.

use bytes::Bytes;
use redb::ReadableTable;

use super::layer::{Layer, successor};
use super::tree::{self, DRAFT, Draft, FILE, Session, Size, Tree, Writing, snapshot};
use crate::store::{StoreError, StoreResult};

/// A fold waits for one step at most.
const STEP_BYTES: usize = if cfg!(test) { 16 << 10 } else { 512 << 10 };
const DRAFT_CACHE_BYTES: usize = 2 << 20;

impl Tree {
    /// Takes a step, if the tree has lost half of its entries and at least `least_bytes`. Returns
    /// whether there is another to take.
    pub fn shrink_some(&self, least_bytes: u64) -> StoreResult<bool> {
        let writing = &mut *self.writing.lock();
        self.step(writing, least_bytes).inspect_err(|_| self.drop_draft(writing))
    }

    /// Begins a copy whatever it frees, since free pages keep deleted values. So may a copy that is
    /// under way, which is dropped. Returns how many copies have been finished before.
    pub fn begin_fresh_copy(&self) -> StoreResult<u64> {
        let writing = &mut *self.writing.lock();
        self.drop_draft(writing);
        if !self.size()?.map_or(Ok(true), |size| self.has_room_to_copy(size))? {
            return Err(StoreError::Full { path: self.dir.path.join(DRAFT) });
        }
        self.begin_copy(writing).map(|()| writing.copies)
    }

    fn begin_copy(&self, writing: &mut Writing) -> StoreResult<()> {
        self.sync_name(writing)?;
        let is_known_to_fit = self.size()?.is_some();
        let dir = if is_known_to_fit { self.dir.clone() } else { self.dir.without_reserve() };
        let made = Session::create(&dir, DRAFT, self.folded()?, DRAFT_CACHE_BYTES);
        let session = made.inspect_err(|_| drop(self.dir.remove(DRAFT)))?;
        writing.draft = Some(Draft { session, next_key: Some(Vec::new()) });
        Ok(())
    }

    fn step(&self, writing: &mut Writing, least_bytes: u64) -> StoreResult<bool> {
        match &mut writing.draft {
            None if !self.is_worth_copying(least_bytes)? => return Ok(false),
            None => self.begin_copy(writing)?,
            Some(Draft { session, next_key: next_key @ Some(_) }) => {
                let entries = self.entries_from(next_key.as_deref().unwrap_or_default())?;
                session.run(|database| tree::add(database, &entries))?;
                *next_key = entries.puts.last_key_value().map(|(key, _)| successor(key));
            }
            Some(_) => return self.take_over(writing).map(|()| false),
        }
        Ok(true)
    }

    fn is_worth_copying(&self, least_bytes: u64) -> StoreResult<bool> {
        let Some(size) = self.size()? else {
            // Nothing says how much of a tree of format 1 is in use, until it has been copied once.
            return Ok(self.dir.open(FILE)?.len()? > 4 * least_bytes);
        };
        Ok(size.peak - size.now >= least_bytes.max(size.now) && self.has_room_to_copy(size)?)
    }

    /// A copy that cannot fit would only use up the reserve that acks need.
    fn has_room_to_copy(&self, size: Size) -> StoreResult<bool> {
        Ok(2 * size.now <= self.dir.free_bytes()? + self.dir.reserve_bytes() / 2)
    }

    fn entries_from(&self, key: &[u8]) -> StoreResult<Layer> {
        self.read(|database| {
            let (table, mut entries, mut bytes) = (snapshot(database)?, Layer::default(), 0);
            let mut cursor = table.range(key..)?;
            while bytes < STEP_BYTES
                && let Some((key, value)) = cursor.next().transpose()?
            {
                bytes += key.value().len() + value.value().len() + 1;
                entries.puts.insert(key.value().to_vec(), Bytes::copy_from_slice(value.value()));
            }
            Ok(entries)
        })
    }

    /// Makes the copy the tree, unless a backup is reading the old one.
    fn take_over(&self, writing: &mut Writing) -> StoreResult<()> {
        let mut session = self.session.write();
        if std::sync::Arc::strong_count(&self.pins) > 1 {
            return Ok(());
        }
        writing.draft = None;
        self.dir.rename(DRAFT, FILE).inspect_err(|_| drop(self.dir.remove(DRAFT)))?;
        writing.is_renamed = true;
        writing.copies += 1;
        // The next read opens the new file. Closing the old one frees its space, which is slow.
        let old = session.take();
        drop(session);
        self.sync_name(writing)?;
        drop(old);
        Ok(())
    }
}
