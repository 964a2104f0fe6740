//! The B-tree that holds every folded cycle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{RwLock, RwLockWriteGuard};
use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};

use super::layer::Layer;
use super::pages::{Backend, Pages};
use crate::store::disk::dir::Dir;
use crate::store::{StoreError, StoreResult};

const FILE: &str = "tree";
const CACHE_BYTES: usize = 8 << 20;
const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// One row: the last cycle folded.
const FOLDED: TableDefinition<(), u64> = TableDefinition::new("folded");

pub(super) type TreeResult<T> = Result<T, redb::Error>;
pub(super) type Snapshot = ReadOnlyTable<&'static [u8], &'static [u8]>;

pub(super) fn snapshot(database: &Database) -> TreeResult<Snapshot> {
    Ok(database.begin_read()?.open_table(ENTRIES)?)
}

pub(super) struct Tree {
    dir: Dir,
    session: RwLock<Option<Session>>,
}

/// After any failed file call redb refuses all work until it is opened again.
struct Session {
    database: Database,
    pages: Arc<Pages>,
    failed: AtomicBool,
}

/// A snapshot that is kept between reads. It is good only in the session that took it.
pub(super) struct Pinned {
    table: Snapshot,
    pages: Arc<Pages>,
}

impl Tree {
    pub fn create(dir: &Dir) -> StoreResult<()> {
        let session = Session::start(Pages::new(dir.create(FILE)?))?;
        session.run(|database| write(database, &Layer::new(0)))
    }

    pub fn open(dir: &Dir) -> StoreResult<Tree> {
        Ok(Tree { dir: dir.clone(), session: RwLock::new(Some(Session::resume(dir)?)) })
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
            Ok((Pinned { table, pages }, copy(&guard)))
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
        self.run(|database| write(database, layer))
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
    fn resume(dir: &Dir) -> StoreResult<Session> {
        let file = dir.open(FILE)?;
        // redb would take an empty file for a new database.
        file.read(0, super::pages::STORED_PAGE)?;
        Session::start(Pages::new(file))
    }

    fn start(pages: Arc<Pages>) -> StoreResult<Session> {
        let database = guarded(&pages, || {
            let backend = Backend(pages.clone());
            Ok(Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(backend)?)
        })?;
        Ok(Session { database, pages, failed: AtomicBool::new(false) })
    }

    fn run<T>(&self, work: impl FnOnce(&Database) -> TreeResult<T>) -> StoreResult<T> {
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

fn write(database: &Database, layer: &Layer) -> TreeResult<()> {
    let mut transaction = database.begin_write()?;
    // A two-phase commit that saves the free-page map: opening after a crash walks nothing.
    transaction.set_quick_repair(true);
    {
        let mut entries = transaction.open_table(ENTRIES)?;
        for (start, end) in &layer.hidden {
            if end.strip_suffix(&[0]) == Some(start) {
                entries.remove(&start[..])?;
            } else {
                entries.retain_in(&start[..]..&end[..], |_, _| false)?;
            }
        }
        for (key, value) in &layer.puts {
            entries.insert(&key[..], &value[..])?;
        }
        transaction.open_table(FOLDED)?.insert((), layer.cycle)?;
    }
    Ok(transaction.commit()?)
}
