//! Space that is set aside in a file, for when something else has filled the disk.
//!
//! A write that finds no space takes some from here and tries again. Appends to the log never do,
//! so the space is there for acks and for the work that frees more.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::store::files::FileSystem;

/// It is given up a little at a time, since whatever filled the disk may take what is left over.
const STEP_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 256 << 10 };

pub(super) struct Reserve {
    files: Arc<dyn FileSystem>,
    folder: PathBuf,
    changing: Mutex<()>,
    /// The file has at least this many.
    bytes: AtomicU64,
}

impl Reserve {
    pub fn new(files: Arc<dyn FileSystem>, folder: &Path) -> Arc<Self> {
        let folder = folder.to_owned();
        Arc::new(Self { files, folder, changing: Mutex::default(), bytes: AtomicU64::new(0) })
    }

    fn path(&self) -> PathBuf {
        self.folder.join("reserve")
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Moves its size towards `wanted_bytes`, growing by `spare_bytes` at most.
    pub fn resize(&self, wanted_bytes: u64, spare_bytes: u64) -> io::Result<()> {
        let _changing = self.changing.lock();
        let file = match self.files.open(&self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.files.create(&self.path())?,
            opened => opened?,
        };
        let len = file.len()?;
        let target = wanted_bytes.min(len + spare_bytes);
        if target < len {
            file.set_len(target)?;
        } else if target > len {
            let zeros = vec![0; STEP_BYTES as usize];
            for offset in (len..target).step_by(zeros.len()) {
                let piece = &zeros[..(target - offset).min(STEP_BYTES) as usize];
                file.write_at(offset, &mut [IoSlice::new(piece)])?;
            }
            // A power cut must not hand the space to whatever is filling the disk.
            file.sync()?;
            self.files.sync_dir(&self.folder)?;
        }
        self.bytes.store(target, Relaxed);
        Ok(())
    }

    /// Gives at least so many bytes back to the disk, or all that it has. Returns false if it had none.
    pub fn release(&self, bytes: u64) -> bool {
        let _changing = self.changing.lock();
        let Ok(file) = self.files.open(&self.path()) else { return false };
        let len = file.len().unwrap_or(0);
        let left = len.saturating_sub(bytes + STEP_BYTES);
        self.bytes.store(left, Relaxed);
        len > 0 && file.set_len(left).is_ok()
    }
}
