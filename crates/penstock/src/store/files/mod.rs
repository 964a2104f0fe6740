//! The seam between the disk stores and the operating system, where tests inject faults.

mod os;
mod read_only;
#[cfg(test)]
pub(crate) mod simulated;
mod timed;

use std::io::{self, IoSlice};
use std::path::Path;

pub(crate) use os::OsFileSystem;
pub(crate) use read_only::ReadOnlyFiles;
pub use timed::SyncTimes;
pub(crate) use timed::TimedFiles;

/// Releases a folder's lock when dropped.
pub(crate) type LockGuard = Box<dyn Send + Sync>;

/// A change to a directory's entries is durable only after [`FileSystem::sync_dir`].
pub(crate) trait FileSystem: Send + Sync + 'static {
    /// Makes or empties a file that only its owner can read.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Opens a file to read and write.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// A whole file, which need not be writable.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Atomically renames an entry within its directory, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes a directory that only its owner can enter.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Deletes a directory and all that it holds.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    fn sync_dir(&self, path: &Path) -> io::Result<()>;

    /// Locks a directory, or returns `None` if it is already locked.
    fn lock(&self, path: &Path) -> io::Result<Option<LockGuard>>;

    /// The space left for this user on the volume that holds `path`.
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;
}

/// A change to a file is durable only after [`File::sync`].
pub(crate) trait File: Send + Sync {
    /// Fills the buffer, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes the parts end to end. A failure may leave any prefix written.
    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;

    /// After a failure, what was written may still read back and yet never reach the disk.
    fn sync(&self) -> io::Result<()>;

    fn len(&self) -> io::Result<u64>;

    fn set_len(&self, len: u64) -> io::Result<()>;
}
