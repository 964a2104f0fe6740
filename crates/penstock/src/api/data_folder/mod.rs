//! Work on a data folder that no bus has open.

mod fill;

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::api::{Error, Result};

use super::salvage::{CheckReport, examine};
use crate::base::backup::{self, Contents, Reader};
use crate::base::keyring::{self, Master};
use crate::base::seal;
use crate::store::disk::Folder;
use crate::store::files::{OsFileSystem, ReadOnlyFiles};
pub(crate) use fill::block_on;

/// A data folder that no bus has open. Every method blocks, so in async code use `spawn_blocking`.
#[derive(Debug, Clone)]
pub struct DataFolder {
    path: PathBuf,
    key_file: Option<PathBuf>,
}

impl DataFolder {
    /// Names a folder, whose master key is the `master.key` in it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), key_file: None }
    }

    /// Takes the master key from this file instead.
    #[must_use]
    pub fn key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.key_file = Some(path.into());
        self
    }

    /// Fills the folder from a backup. It must be missing, or empty but for a `master.key` and an
    /// `admin.token`. A damaged backup or a wrong key leaves it as it was.
    pub fn restore(&self, backup: impl Read) -> Result<Contents> {
        let (reader, wrapped) = Reader::open(BufReader::new(backup))?;
        let master = self.key_file.clone().unwrap_or_else(|| self.path.join(keyring::MASTER_FILE));
        if self.key_file.is_none() && !master.exists() {
            return Err(Error::invalid(format!(
                "a backup never holds the master key: give the key file, or copy it to {}",
                master.display()
            )));
        }
        Master::read(&master)?.open(&wrapped, "this backup")?;
        fill::fill(&self.path, &wrapped, async |loader| backup::load(reader, loader).await)
    }

    /// Reads everything, verifies its checksums and seals, and changes nothing.
    pub fn check(&self) -> Result<CheckReport> {
        let folder = Folder::existing(Arc::new(ReadOnlyFiles), &self.path)?;
        let root_key = keyring::open(&folder, self.key_file.as_deref())?;
        block_on(async { Ok(examine(&folder, root_key, None).await?) })
    }

    /// Copies all that can be read into an empty folder with the same master key, and reports what
    /// could not. This folder is not changed.
    pub fn salvage(&self, into: &Path) -> Result<CheckReport> {
        let folder = Folder::existing(Arc::new(ReadOnlyFiles), &self.path)?;
        let root_key = keyring::open(&folder, self.key_file.as_deref())?;
        let own = self.path.canonicalize().ok();
        if into.ancestors().any(|it| Path::new(".").join(it).canonicalize().ok() == own) {
            return Err(Error::invalid("the new folder must be outside the damaged one"));
        }
        let wrapped = keyring::read(&folder)?;
        let copy = async |loader: &mut _| Ok(examine(&folder, root_key, Some(loader)).await?);
        let report = fill::fill(into, &wrapped, copy)?;
        let new = Folder::existing(Arc::new(OsFileSystem), into)?;
        for name in [keyring::MASTER_FILE, "admin.token"] {
            if let (Some(contents), None) = (folder.read_file(name)?, new.read_file(name)?) {
                new.write_file(name, &contents)?;
            }
        }
        Ok(report)
    }

    /// Replaces the master key, and rewrites no data: with the key in `new_key_file`, or else with
    /// a new `master.key` in the folder. After a crash, calling it again finishes the work.
    pub fn rotate_key(&self, new_key_file: Option<&Path>) -> Result<()> {
        let folder = Folder::existing(Arc::new(OsFileSystem), &self.path)?;
        match (new_key_file, self.key_file.as_deref()) {
            (Some(file), key_file) => {
                let new = Master::read(file)?;
                // The old key is about to be of no use, so the new one must outlive a power cut. A
                // mounted secret may refuse to sync, and has no need to.
                let _ = sync(file);
                keyring::rotate_to(&folder, key_file, &new)
            }
            (None, None) => keyring::rotate_in_folder(&folder),
            (None, Some(_)) => {
                Err(Error::invalid("a key file is never overwritten: give a new key file too"))
            }
        }
    }

    /// Writes a random master key to a new file that only its owner can read.
    pub fn generate_key(file: &Path) -> Result<()> {
        let failed = |error| Error::invalid(format!("cannot write {}: {error}", file.display()));
        let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(file);
        let text = keyring::text(&seal::random());
        let written = created.map_err(failed)?.write_all(text.as_bytes()).and_then(|()| sync(file));
        written.inspect_err(|_| drop(std::fs::remove_file(file))).map_err(failed)
    }
}

pub(crate) fn sync(file: &Path) -> io::Result<()> {
    File::open(file)?.sync_all()?;
    File::open(file.canonicalize()?.parent().unwrap_or(file))?.sync_all()
}
