//! The real file system, with nothing written to it. What recovery writes to a file stays in the
//! memory of that handle, so a folder can be opened in the usual way and not be changed.

use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;

use super::{File, FileSystem, LockGuard, OsFileSystem};

pub(crate) struct ReadOnlyFiles;

impl FileSystem for ReadOnlyFiles {
    fn create(&self, _: &Path) -> io::Result<Box<dyn File>> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = std::fs::File::open(path)?;
        let len = file.metadata()?.len();
        Ok(Box::new(Overlay(Mutex::new(Contents { file, kept: len, len, writes: Vec::new() }))))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        OsFileSystem.read(path)
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    /// Recovery removes only strays, which nothing reads afterwards.
    fn remove(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        OsFileSystem.list(path)
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Option<LockGuard>> {
        OsFileSystem.lock(path)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        OsFileSystem.free_bytes(path)
    }
}

struct Overlay(Mutex<Contents>);

struct Contents {
    file: std::fs::File,
    /// How much of the real file has not been cut off.
    kept: u64,
    len: u64,
    /// Offsets and bytes, oldest first.
    writes: Vec<(u64, Vec<u8>)>,
}

impl File for Overlay {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (contents, end) = (self.0.lock(), offset.saturating_add(buffer.len() as u64));
        if end > contents.len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let real = end.min(contents.kept).saturating_sub(offset) as usize;
        contents.file.read_exact_at(&mut buffer[..real], offset)?;
        buffer[real..].fill(0);
        for (start, bytes) in &contents.writes {
            let (from, to) = (offset.max(*start), end.min(start + bytes.len() as u64));
            if from < to {
                let within = |base: u64| (from - base) as usize..(to - base) as usize;
                buffer[within(offset)].copy_from_slice(&bytes[within(*start)]);
            }
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let contents = &mut *self.0.lock();
        contents.len = contents.len.max(offset + bytes.len() as u64);
        contents.writes.push((offset, bytes));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.0.lock().len)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let contents = &mut *self.0.lock();
        (contents.len, contents.kept) = (len, contents.kept.min(len));
        for (start, bytes) in &mut contents.writes {
            bytes.truncate(len.saturating_sub(*start) as usize);
        }
        Ok(())
    }
}
