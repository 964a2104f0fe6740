//! Backups: all that a bus has stored, as it is sealed, in a form that no back end owns.

mod format;
mod restore;

use std::fmt;
use std::io::Read;

use bytes::Bytes;
use penstock_core::api::{Error, Result};
use tokio::sync::mpsc;

pub(crate) use format::{Encoder, Item, Reader, StateRow};
pub(crate) use restore::load;

/// A backup that is being taken. Retention waits until it is read to its end or dropped.
pub struct Backup {
    /// `Ok(None)` follows the last chunk.
    pub(crate) chunks: mpsc::Receiver<Result<Option<Bytes>>>,
    pub(crate) is_complete: bool,
}

impl Backup {
    /// The next bytes of the file, or `None` once it is complete. A backup that is left unread for
    /// a minute fails.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        if self.is_complete {
            return Ok(None);
        }
        let stopped = || Error::unavailable("the bus stopped, or the backup was left unread");
        let chunk = self.chunks.recv().await.ok_or_else(stopped)??;
        self.is_complete = chunk.is_none();
        Ok(chunk)
    }

    /// Reads a backup to its end, and fails if it is cut short or damaged. It needs no key.
    pub fn verify(backup: impl Read) -> Result<Contents> {
        let (mut reader, _) = Reader::open(backup)?;
        while reader.next()?.is_some() {}
        Ok(reader.contents)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").finish_non_exhaustive()
    }
}

/// What a backup or a data folder holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Contents {
    /// Topics, with the deleted ones that still have dead letters.
    pub topics: u64,
    /// Retained messages.
    pub messages: u64,
}
