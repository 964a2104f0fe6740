//! The B-tree that holds every folded cycle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use redb::{
    Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};

use super::layer::Layer;
use super::pages::{Backend, Pages};
use crate::store::disk::dir::Dir;
use crate::store::{StoreError, StoreResult};

pub(super) const FILE: &str = "tree";
/// A smaller copy of the tree, while it is being made.
pub(super) const DRAFT: &str = "tree.new";
const CACHE_BYTES: usize = 8 << 20;
pub(super) const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// One row: the last cycle folded.
const FOLDED: TableDefinition<(), u64> = TableDefinition::new("folded");
/// One row: a [`Size`]. A tree of format 1 has none until it is first copied.
const SIZE: TableDefinition<(), (u64, u64)> = TableDefinition::new("size");
/// About what the tree adds to an entry's key and value.
const ENTRY_BYTES: u64 = 16;

pub(super) type TreeResult<T> = Result<T, redb::Error>;
pub(super) type Snapshot = ReadOnlyTable<&'static [u8], &'static [u8]>;

pub(super) fn snapshot(database: &Database) -> TreeResult<Snapshot> {
    Ok(database.begin_read()?.open_table(ENTRIES)?)
}

pub(super) struct Tree {
    pub dir: Dir,
    /// Held by a fold and by each step of making a copy. It is taken before `session`.
    pub writing: Mutex<Writing>,
    pub session: RwLock<Option<Session>>,
    /// Each [`Pinned`] holds a clone.
    pub pins: Arc<()>,
}

#[derive(Default)]
pub(super) struct Writing {
    pub draft: Option<Draft>,
    /// Whether a copy has taken the tree's name, and a power cut could still undo that.
    pub is_renamed: bool,
    /// How many copies have taken the tree's place since it was opened.
    pub copies: u64,
}

/// A copy of the tree's first entries, which every fold keeps up to date.
pub(super) struct Draft {
    pub session: Session,
    /// It has every entry before this key. `None` once it has them all.
    pub next_key: Option<Vec<u8>>,
}

/// The bytes of a tree's entries: what they are now, and the most that they have been in this file.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub now: u64,
    pub peak: u64,
}

/// After any failed file call redb refuses all work until it is opened again.
pub(super) struct Session {
    database: Database,
    pages: Arc<Pages>,
    failed: AtomicBool,
}

/// A snapshot that is kept between reads. It is good only in the session that took it.
pub(super) struct Pinned {
    table: Snapshot,
    pages: Arc<Pages>,
    _pin: Arc<()>,
}

impl Tree {
    pub fn create(dir: &Dir) -> StoreResult<()> {
        Session::create(dir, FILE, 0, CACHE_BYTES).map(drop)
    }

    pub fn open(dir: &Dir) -> StoreResult<Tree> {
        let session = RwLock::new(Some(Session::resume(dir)?));
        dir.remove(DRAFT)?;
        Ok(Tree { dir: dir.clone(), writing: Mutex::default(), session, pins: Arc::default() })
    }

    pub fn folded(&self) -> StoreResult<u64> {
        let folded = self.read(|database| {
            Ok(database.begin_read()?.open_table(FOLDED)?.get(())?.map(|row| row.value()))
        })?;
        folded.ok_or_else(|| self.dir.damaged(FILE, "it does not say what it holds"))
    }

    /// Tries twice, because the first failure may be another caller's, such as a fold's on a full
    /// disk.
    pub fn read<T>(&self, work: impl Fn(&Database) -> TreeResult<T>) -> StoreResult<T> {
        let first = self.run(&work);
        first.or_else(|_| self.run_alone(&work))
    }

    /// Takes a snapshot, and a `copy` of something else, while it holds one `lock`.
    pub fn pin<G, T>(
        &self,
        lock: impl FnOnce() -> G,
        copy: impl FnOnce(&G) -> T,
    ) -> StoreResult<(Pinned, T)> {
        self.with_session(|session| {
            let guard = lock();
            let (table, pages) = (session.run(snapshot)?, session.pages.clone());
            Ok((Pinned { table, pages, _pin: Arc::clone(&self.pins) }, copy(&guard)))
        })
    }

    pub fn read_pinned<T>(
        &self,
        pinned: &Pinned,
        work: impl FnOnce(&Snapshot) -> TreeResult<T>,
    ) -> StoreResult<T> {
        self.with_session(|session| match Arc::ptr_eq(&session.pages, &pinned.pages) {
            true => session.run(|_| work(&pinned.table)),
            // A later session does not know to leave the snapshot's pages alone.
            false => Err(StoreError::SnapshotLost),
        })
    }

    /// Durably applies a layer. Applying it twice does no harm.
    pub fn fold(&self, layer: &Layer) -> StoreResult<()> {
        let writing = &mut *self.writing.lock();
        self.sync_name(writing)?;
        let folded = self.run(|database| write(database, layer));
        let copy = |draft: &Draft| draft.session.run(|database| write(database, layer));
        if folded.is_err() || writing.draft.as_ref().map(copy).is_some_and(|it| it.is_err()) {
            self.drop_draft(writing);
        }
        folded
    }

    /// Journals are reused after a fold, so the file that takes it must be the one that stays.
    pub fn sync_name(&self, writing: &mut Writing) -> StoreResult<()> {
        if writing.is_renamed {
            self.dir.sync()?;
            writing.is_renamed = false;
        }
        Ok(())
    }

    pub fn drop_draft(&self, writing: &mut Writing) {
        if writing.draft.take().is_some() {
            // If this fails, the next copy or the next start deletes it.
            let _ = self.dir.remove(DRAFT);
        }
    }

    /// `None` for a tree of format 1.
    pub fn size(&self) -> StoreResult<Option<Size>> {
        self.read(|database| match database.begin_read()?.open_table(SIZE) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
            table => {
                Ok(table?.get(())?.map(|row| row.value()).map(|(now, peak)| Size { now, peak }))
            }
        })
    }

    fn run<T>(&self, work: impl FnOnce(&Database) -> TreeResult<T>) -> StoreResult<T> {
        self.with_session(|session| session.run(work))
    }

    fn with_session<T>(&self, work: impl FnOnce(&Session) -> StoreResult<T>) -> StoreResult<T> {
        let mut guard = self.session.read();
        loop {
            if let Some(session) = guard.as_ref().filter(|session| !session.failed.load(SeqCst)) {
                return work(session);
            }
            drop(guard);
            let mut exclusive = self.session.write();
            self.renew(&mut exclusive)?;
            guard = RwLockWriteGuard::downgrade(exclusive);
        }
    }

    fn run_alone<T>(&self, work: impl FnOnce(&Database) -> TreeResult<T>) -> StoreResult<T> {
        self.renew(&mut self.session.write())?.run(work)
    }

    fn renew<'a>(&self, slot: &'a mut Option<Session>) -> StoreResult<&'a Session> {
        let healthy = slot.take().filter(|session| !session.failed.load(SeqCst));
        Ok(slot.insert(healthy.map_or_else(|| Session::resume(&self.dir), Ok)?))
    }
}

impl Session {
    /// Makes an empty tree that counts as having every cycle up to `folded`.
    pub fn create(dir: &Dir, name: &str, folded: u64, cache_bytes: usize) -> StoreResult<Session> {
        let session = Session::start(Pages::new(dir.create(name)?), cache_bytes)?;
        session.run(|database| {
            let transaction = begin_write(database)?;
            transaction.open_table(ENTRIES)?;
            transaction.open_table(FOLDED)?.insert((), folded)?;
            transaction.open_table(SIZE)?.insert((), (0, 0))?;
            Ok(transaction.commit()?)
        })?;
        Ok(session)
    }

    fn resume(dir: &Dir) -> StoreResult<Session> {
        let file = dir.open(FILE)?;
        // redb would take an empty file for a new database.
        file.read(0, super::pages::STORED_PAGE)?;
        Session::start(Pages::new(file), CACHE_BYTES)
    }

    fn start(pages: Arc<Pages>, cache_bytes: usize) -> StoreResult<Session> {
        let database = guarded(&pages, || {
            let backend = Backend(pages.clone());
            Ok(Database::builder().set_cache_size(cache_bytes).create_with_backend(backend)?)
        })?;
        Ok(Session { database, pages, failed: AtomicBool::new(false) })
    }

    pub fn run<T>(&self, work: impl FnOnce(&Database) -> TreeResult<T>) -> StoreResult<T> {
        guarded(&self.pages, || work(&self.database))
            .inspect_err(|_| self.failed.store(true, SeqCst))
    }
}

/// Gives the file's own error in place of redb's, and keeps a panic inside the store.
fn guarded<T>(pages: &Pages, work: impl FnOnce() -> TreeResult<T>) -> StoreResult<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(pages.explain(error.to_string())),
        Err(_) => Err(pages.explain("its structure is not valid".into())),
    }
}

fn begin_write(database: &Database) -> TreeResult<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    // A two-phase commit that saves the free-page map: opening after a crash walks nothing.
    transaction.set_quick_repair(true);
    Ok(transaction)
}

fn write(database: &Database, layer: &Layer) -> TreeResult<()> {
    let transaction = begin_write(database)?;
    change(&transaction, layer)?;
    transaction.open_table(FOLDED)?.insert((), layer.cycle)?;
    Ok(transaction.commit()?)
}

/// Durably adds entries to a copy.
pub(super) fn add(database: &Database, entries: &Layer) -> TreeResult<()> {
    let transaction = begin_write(database)?;
    change(&transaction, entries)?;
    Ok(transaction.commit()?)
}

fn change(transaction: &WriteTransaction, layer: &Layer) -> TreeResult<()> {
    let bytes = |key: &[u8], value: &[u8]| ENTRY_BYTES + (key.len() + value.len()) as u64;
    let (mut added, mut removed) = (0, 0);
    let mut entries = transaction.open_table(ENTRIES)?;
    for (start, end) in &layer.hidden {
        if end.strip_suffix(&[0]) == Some(start) {
            removed += entries.remove(&start[..])?.map_or(0, |old| bytes(start, old.value()));
        } else {
            entries.retain_in(&start[..]..&end[..], |key, value| {
                removed += bytes(key, value);
                false
            })?;
        }
    }
    for (key, value) in &layer.puts {
        added += bytes(key, value);
        removed += entries.insert(&key[..], &value[..])?.map_or(0, |old| bytes(key, old.value()));
    }
    let mut size = transaction.open_table(SIZE)?;
    let before = size.get(())?.map(|row| row.value());
    if let Some((before, peak)) = before {
        let now = (before + added).saturating_sub(removed);
        size.insert((), (now, peak.max(now)))?;
    }
    Ok(())
}
