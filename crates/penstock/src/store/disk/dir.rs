//! Directories and files that know their paths, so that every error names one.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::reserve::Reserve;
use crate::store::files::{File, FileSystem};
use crate::store::{StoreError, StoreResult};

pub(super) fn io_error(action: &'static str, path: &Path, source: io::Error) -> StoreError {
    let path = path.to_owned();
    match source.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StoreError::Full { path },
        _ => StoreError::Io { action, path, source: Arc::new(source) },
    }
}

#[derive(Clone)]
pub(super) struct Dir {
    pub files: Arc<dyn FileSystem>,
    pub path: PathBuf,
    /// What its calls, and those of its files, draw on when the disk is full.
    pub reserve: Option<Arc<Reserve>>,
}

/// Makes a call that takes about so many bytes, again for as long as the reserve can make room.
fn drawing_on<T>(
    reserve: Option<&Reserve>,
    bytes: u64,
    mut call: impl FnMut() -> StoreResult<T>,
) -> StoreResult<T> {
    loop {
        match call() {
            Err(StoreError::Full { .. }) if reserve.is_some_and(|it| it.release(bytes)) => {}
            outcome => return outcome,
        }
    }
}

impl Dir {
    pub fn new(files: Arc<dyn FileSystem>, path: &Path) -> Dir {
        Dir { files, path: path.to_owned(), reserve: None }
    }

    pub fn without_reserve(&self) -> Dir {
        Dir::new(self.files.clone(), &self.path)
    }

    pub fn free_bytes(&self) -> StoreResult<u64> {
        let free = self.files.free_bytes(&self.path);
        free.map_err(|error| io_error("measure the free space of", &self.path, error))
    }

    pub fn reserve_bytes(&self) -> u64 {
        self.reserve.as_ref().map_or(0, |reserve| reserve.bytes())
    }

    pub fn child(&self, name: &str) -> Dir {
        Dir { files: self.files.clone(), path: self.path.join(name), reserve: self.reserve.clone() }
    }

    pub fn damaged(&self, name: &str, problem: impl Into<String>) -> StoreError {
        StoreError::Damaged { path: self.path.join(name), offset: 0, problem: problem.into() }
    }

    pub fn missing(&self, name: &str) -> StoreError {
        self.damaged(name, "it is missing")
    }

    /// Makes this directory, unless it exists.
    pub fn make(&self) -> StoreResult<()> {
        let made = unless(ErrorKind::AlreadyExists, self.files.create_dir(&self.path));
        made.map(drop).map_err(|error| io_error("create", &self.path, error))
    }

    /// Deletes this directory, if it exists.
    pub fn delete(&self) -> StoreResult<()> {
        let deleted = unless(ErrorKind::NotFound, self.files.remove_dir(&self.path));
        deleted.map(drop).map_err(|error| io_error("delete", &self.path, error))
    }

    /// The names in this directory in order, or `None` if it does not exist.
    pub fn list(&self) -> StoreResult<Option<Vec<String>>> {
        let names = unless(ErrorKind::NotFound, self.files.list(&self.path));
        let mut names = names.map_err(|error| io_error("list", &self.path, error))?;
        names.iter_mut().for_each(|names| names.sort());
        Ok(names)
    }

    pub fn sync(&self) -> StoreResult<()> {
        self.files.sync_dir(&self.path).map_err(|error| io_error("sync", &self.path, error))
    }

    pub fn create(&self, name: &str) -> StoreResult<Handle> {
        let path = self.path.join(name);
        let create = || self.files.create(&path).map_err(|error| io_error("create", &path, error));
        let file = drawing_on(self.reserve.as_deref(), 0, create)?;
        Ok(Handle { file, path, reserve: self.reserve.clone() })
    }

    /// Opens a file that must exist.
    pub fn open(&self, name: &str) -> StoreResult<Handle> {
        let path = self.path.join(name);
        let file = unless(ErrorKind::NotFound, self.files.open(&path));
        let file = file.map_err(|error| io_error("open", &path, error))?;
        Ok(Handle {
            file: file.ok_or_else(|| self.missing(name))?,
            path,
            reserve: self.reserve.clone(),
        })
    }

    pub fn read(&self, name: &str) -> StoreResult<Option<Vec<u8>>> {
        let path = self.path.join(name);
        let contents = unless(ErrorKind::NotFound, self.files.read(&path));
        contents.map_err(|error| io_error("read", &path, error))
    }

    pub fn rename(&self, from: &str, to: &str) -> StoreResult<()> {
        let (from, to) = (self.path.join(from), self.path.join(to));
        let rename = || self.files.rename(&from, &to).map_err(|it| io_error("rename", &from, it));
        drawing_on(self.reserve.as_deref(), 0, rename)
    }

    /// Deletes a file, if it exists.
    pub fn remove(&self, name: &str) -> StoreResult<()> {
        let path = self.path.join(name);
        let removed = unless(ErrorKind::NotFound, self.files.remove(&path));
        removed.map(drop).map_err(|error| io_error("delete", &path, error))
    }
}

fn unless<T>(expected: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == expected => Ok(None),
        other => other.map(Some),
    }
}

pub(super) struct Handle {
    file: Box<dyn File>,
    pub path: PathBuf,
    reserve: Option<Arc<Reserve>>,
}

impl Handle {
    pub fn damaged(&self, offset: u64, problem: impl Into<String>) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), offset, problem: problem.into() }
    }

    /// Reads bytes that must exist.
    pub fn read_into(&self, offset: u64, buffer: &mut [u8]) -> StoreResult<()> {
        self.file.read_at(offset, buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.damaged(offset, "the file is cut short"),
            _ => io_error("read", &self.path, error),
        })
    }

    pub fn read(&self, offset: u64, len: usize) -> StoreResult<Vec<u8>> {
        let mut buffer = vec![0; len];
        self.read_into(offset, &mut buffer)?;
        Ok(buffer)
    }

    pub fn write<'a>(
        &self,
        offset: u64,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> StoreResult<()> {
        let parts: Vec<_> = parts.into_iter().map(IoSlice::new).collect();
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        drawing_on(self.reserve.as_deref(), bytes, || {
            let written = self.file.write_at(offset, &mut parts.clone());
            written.map_err(|error| io_error("write", &self.path, error))
        })
    }

    pub fn sync(&self) -> StoreResult<()> {
        self.file.sync().map_err(|error| io_error("sync", &self.path, error))
    }

    pub fn len(&self) -> StoreResult<u64> {
        self.file.len().map_err(|error| io_error("measure", &self.path, error))
    }

    pub fn set_len(&self, len: u64) -> StoreResult<()> {
        self.file.set_len(len).map_err(|error| io_error("resize", &self.path, error))
    }
}
