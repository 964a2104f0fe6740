//! A file system that times its syncs.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{File, FileSystem, LockGuard};

/// How long syncs have taken.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct SyncTimes {
    /// How many took more than the bound before, and at most the bound in the same place.
    pub counts: [u64; Self::BOUNDS_SECONDS.len() + 1],
    /// The time of all of them together.
    pub total_seconds: f64,
}

impl SyncTimes {
    /// The upper bound of each count but the last.
    pub const BOUNDS_SECONDS: [f64; 11] =
        [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
}

pub(crate) struct TimedFiles {
    pub files: Arc<dyn FileSystem>,
    pub times: Arc<Mutex<SyncTimes>>,
}

struct TimedFile(Box<dyn File>, Arc<Mutex<SyncTimes>>);

impl FileSystem for TimedFiles {
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(TimedFile(self.files.create(path)?, Arc::clone(&self.times))))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(TimedFile(self.files.open(path)?, Arc::clone(&self.times))))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.files.read(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.files.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.files.remove(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.files.create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.files.remove_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.files.list(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.files.sync_dir(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<LockGuard>> {
        self.files.lock(path)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        self.files.free_bytes(path)
    }
}

impl File for TimedFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.0.write_at(offset, parts)
    }

    fn sync(&self) -> io::Result<()> {
        let began = Instant::now();
        let outcome = self.0.sync();
        let seconds = began.elapsed().as_secs_f64();
        let times = &mut *self.1.lock();
        times.counts[SyncTimes::BOUNDS_SECONDS.partition_point(|bound| *bound < seconds)] += 1;
        times.total_seconds += seconds;
        outcome
    }

    fn len(&self) -> io::Result<u64> {
        self.0.len()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }
}
