//! Room in temporary files, and the memory for copies of parts of them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Extents up to this size share one file, so that many spill maps need few descriptors. A larger one
/// has its own, whose space goes back to the system as soon as it is dropped.
const MOST_POOLED_BYTES: u64 = 16 << 20;
/// How long writing rests after a failure.
const REST: Duration = Duration::from_millis(if cfg!(test) { 10 } else { 2000 });

pub(super) struct Disk {
    folder: PathBuf,
    pool: Mutex<Pool>,
    resting_until: Mutex<Option<Instant>>,
    /// What is left of the budget for [`Cache`]s.
    spare_cache_bytes: AtomicUsize,
}

/// The shared file, cut into extents whose sizes are powers of two.
#[derive(Default)]
struct Pool {
    file: Option<Arc<TempFile>>,
    end: u64,
    in_use: usize,
    /// The starts of the free extents of each size.
    free: HashMap<u64, Vec<u64>>,
}

impl Disk {
    pub(super) fn new(folder: PathBuf, cache_bytes: usize) -> Self {
        let (pool, resting_until) = Default::default();
        Self { folder, pool, resting_until, spare_cache_bytes: cache_bytes.into() }
    }

    pub(super) fn is_writable(&self) -> bool {
        self.resting_until.lock().is_none_or(|until| Instant::now() >= until)
    }

    pub(super) fn rest(&self, error: &io::Error) {
        let folder = self.folder.display();
        tracing::warn!(%folder, %error, "cannot write a scratch file, so its data stays in memory");
        *self.resting_until.lock() = Some(Instant::now() + REST);
    }

    pub(super) fn extent(self: &Arc<Self>, bytes: u64) -> io::Result<Extent> {
        if bytes > MOST_POOLED_BYTES {
            return Ok(Extent { file: self.new_file()?, start: 0, pooled: None });
        }
        let size = bytes.next_power_of_two();
        let mut pool = self.pool.lock();
        let file = pool.file.clone().map_or_else(|| self.new_file(), Ok)?;
        pool.file = Some(Arc::clone(&file));
        pool.in_use += 1;
        let start = pool.free.get_mut(&size).and_then(Vec::pop).unwrap_or(pool.end);
        pool.end = pool.end.max(start + size);
        Ok(Extent { file, start, pooled: Some((Arc::clone(self), size)) })
    }

    /// Memory, if it is at most half of what is left. That keeps room for small runs, where a byte
    /// of directory saves the most reads.
    pub(super) fn cache(self: &Arc<Self>, size: usize) -> Option<Cache> {
        let claim = |spare: usize| (size <= spare / 2).then(|| spare - size);
        self.spare_cache_bytes.fetch_update(Relaxed, Relaxed, claim).ok()?;
        Some(Cache { bytes: vec![0; size].into(), disk: Arc::clone(self) })
    }

    fn new_file(&self) -> io::Result<Arc<TempFile>> {
        Ok(Arc::new(TempFile(Some(tempfile::tempfile_in(&self.folder)?))))
    }

    /// The shared file, and what is left of the budget for caches.
    #[cfg(test)]
    pub(super) fn inspect(&self) -> (Option<File>, usize) {
        let file = self.pool.lock().file.as_ref().map(|file| file.get().try_clone().unwrap());
        (file, self.spare_cache_bytes.load(Relaxed))
    }
}

/// Memory that counts against the budget until it is dropped.
pub(super) struct Cache {
    pub bytes: Box<[u8]>,
    disk: Arc<Disk>,
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.disk.spare_cache_bytes.fetch_add(self.bytes.len(), Relaxed);
    }
}

/// A stretch of a file, which is free again when this is dropped.
pub(super) struct Extent {
    file: Arc<TempFile>,
    start: u64,
    /// The pool's owner and the extent's size, if it is in the shared file.
    pooled: Option<(Arc<Disk>, u64)>,
}

impl Extent {
    pub(super) fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.get().read_exact_at(bytes, self.start + offset)
    }

    pub(super) fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.get().write_all_at(bytes, self.start + offset)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let Some((disk, size)) = &self.pooled else { return };
        let mut pool = disk.pool.lock();
        pool.in_use -= 1;
        pool.free.entry(*size).or_default().push(self.start);
        if pool.in_use == 0 {
            *pool = Pool::default();
        }
    }
}

/// A file with no name. It holds `None` only while it is dropped.
struct TempFile(Option<File>);

impl TempFile {
    fn get(&self) -> &File {
        self.0.as_ref().expect("the file is open until it is dropped")
    }
}

impl Drop for TempFile {
    /// Closing a large file frees all its pages, which can take a second.
    fn drop(&mut self) {
        let is_large =
            |file: &mut File| file.metadata().is_ok_and(|about| about.len() > MOST_POOLED_BYTES);
        if let Some(file) = self.0.take_if(is_large) {
            // With no thread to be had, the closure is dropped here and closes the file.
            let _ = std::thread::Builder::new().name("penstock-close".into()).spawn(|| drop(file));
        }
    }
}

#[cfg(not(unix))]
use portable::FileExt;
#[cfg(unix)]
use std::os::unix::fs::FileExt;

#[cfg(not(unix))]
mod portable {
    use std::fs::File;
    use std::io::{Read, Result, Seek, SeekFrom, Write};

    static CURSOR: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

    pub(super) trait FileExt {
        fn read_exact_at(self, bytes: &mut [u8], offset: u64) -> Result<()>;
        fn write_all_at(self, bytes: &[u8], offset: u64) -> Result<()>;
    }

    impl FileExt for &File {
        fn read_exact_at(mut self, bytes: &mut [u8], offset: u64) -> Result<()> {
            let _cursor = CURSOR.lock();
            self.seek(SeekFrom::Start(offset)).and_then(|_| self.read_exact(bytes))
        }

        fn write_all_at(mut self, bytes: &[u8], offset: u64) -> Result<()> {
            let _cursor = CURSOR.lock();
            self.seek(SeekFrom::Start(offset)).and_then(|_| self.write_all(bytes))
        }
    }
}
