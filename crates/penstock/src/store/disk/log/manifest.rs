//! Which segments a topic must have, so that a missing one is noticed.
//!
//! The range is the name of an empty file. A rename is atomic and needs no free space, so retention
//! can still free a full disk.

use crate::store::StoreResult;
use crate::store::disk::dir::Dir;

const PREFIX: &str = "segments-";

pub(super) struct Manifest {
    pub first: u64,
    /// The active segment.
    pub last: u64,
    /// Whether the name is known to be durable. A killed process may have left one that is not.
    synced: bool,
}

fn name(first: u64, last: u64) -> String {
    let range = format!("{first}-{last}");
    format!("{PREFIX}{range}-{:08x}", crc32fast::hash(range.as_bytes()))
}

fn parse(text: &str) -> Option<Manifest> {
    let mut numbers = text.strip_prefix(PREFIX)?.split('-').map(str::parse);
    let (first, last) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    (text == name(first, last) && first <= last).then_some(Manifest { first, last, synced: false })
}

impl Manifest {
    pub fn create(dir: &Dir) -> StoreResult<()> {
        dir.create(&name(0, 0))?.sync()
    }

    pub fn find(dir: &Dir, names: &[String]) -> StoreResult<Manifest> {
        let mut found = names.iter().filter_map(|name| parse(name));
        match (found.next(), found.next()) {
            (Some(manifest), None) => Ok(manifest),
            (None, _) => Err(dir.missing(&format!("{PREFIX}*"))),
            (Some(_), Some(other)) => {
                Err(dir.damaged(&name(other.first, other.last), "there are two lists of segments"))
            }
        }
    }

    /// Changes the range. Nothing may rely on the change until [`Self::sync`] succeeds.
    pub fn set(&mut self, dir: &Dir, first: u64, last: u64) -> StoreResult<()> {
        self.sync(dir)?;
        dir.rename(&name(self.first, self.last), &name(first, last))?;
        *self = Manifest { first, last, synced: false };
        Ok(())
    }

    /// Notes another change to the directory that nothing may rely on yet.
    pub fn doubt(&mut self) {
        self.synced = false;
    }

    pub fn sync(&mut self, dir: &Dir) -> StoreResult<()> {
        if !self.synced {
            dir.sync()?;
            self.synced = true;
        }
        Ok(())
    }
}
