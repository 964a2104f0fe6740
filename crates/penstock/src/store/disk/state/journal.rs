//! The two journal files, which take turns. Each turn is a *cycle*.
//!
//! They are written in full when made and then reused, so that a sync has no metadata to write and
//! a commit needs no free space.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::layer::{Layer, Layers};
use crate::store::disk::dir::{Dir, Handle};
use crate::store::disk::frames::{Frames, Tail, fill, frame_len};
use crate::store::{StoreResult, Write};

const DRAFT: &str = "journal.tmp";
const PUT: u8 = 1;
const DELETE: u8 = 2;
const DELETE_RANGE: u8 = 3;

pub(super) fn name(cycle: u64) -> &'static str {
    ["journal.0", "journal.1"][(cycle % 2) as usize]
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Opening {
    pub cycle: u64,
    /// Where the confirmed frames of the cycle before end.
    pub previous_end: u64,
}

impl Opening {
    /// `None` also for numbers that no journal reaches, and that could overflow.
    pub fn decode(body: &[u8]) -> Option<Opening> {
        let opening: Opening = postcard::from_bytes(body).ok()?;
        (opening.cycle.max(opening.previous_end) < 1 << 62).then_some(opening)
    }

    fn write(self, file: &Handle) -> StoreResult<Tail> {
        Tail::start(file, &postcard::to_stdvec(&self).expect("two numbers always serialize"))
    }

    fn read(file: &Handle) -> StoreResult<(Opening, Frames<'_>)> {
        let (frames, body) = Frames::open(file)?;
        let opening = Opening::decode(&body);
        Ok((opening.ok_or_else(|| file.damaged(0, "it is not a journal"))?, frames))
    }
}

pub(super) struct Journal {
    dir: Dir,
    capacity: u64,
    cycle: u64,
    file: Handle,
    tail: Tail,
    is_empty: bool,
    /// The next cycle's opening may be on disk, and it says where this one ends.
    closed: bool,
    /// The other file may have failed a sync, and must be replaced rather than reused.
    other_failed: bool,
}

impl Journal {
    /// Makes cycles 0, which counts as folded, and 1.
    pub fn create(dir: &Dir, capacity: u64) -> StoreResult<()> {
        for cycle in [0, 1] {
            let file = dir.create(name(cycle))?;
            fill(&file, 0, capacity)?;
            Opening { cycle, previous_end: 0 }.write(&file)?;
        }
        Ok(())
    }

    /// Replays every cycle after `folded`.
    pub fn recover(dir: &Dir, capacity: u64, folded: u64) -> StoreResult<(Journal, Layers)> {
        let (mut older, mut file) = (dir.open(name(0))?, dir.open(name(1))?);
        if Opening::read(&older)?.0.cycle > Opening::read(&file)?.0.cycle {
            std::mem::swap(&mut older, &mut file);
        }
        let (previous, mut older_frames) = Opening::read(&older)?;
        let (Opening { cycle, previous_end }, mut frames) = Opening::read(&file)?;
        if previous.cycle + 1 != cycle || !file.path.ends_with(name(cycle)) {
            return Err(older.damaged(0, "it does not precede the other journal"));
        }
        if !(folded + 1..=folded + 2).contains(&cycle) {
            let problem = format!("it is cycle {cycle}, but the tree has up to {folded}");
            return Err(file.damaged(0, problem));
        }

        let mut layers = Layers { active: Layer::new(cycle), frozen: None };
        if folded < previous.cycle {
            let mut frozen = Layer::new(previous.cycle);
            replay(&older, &mut older_frames, previous_end, &mut frozen)?;
            if older_frames.end() != previous_end {
                return Err(older_frames.damaged());
            }
            layers.frozen = Some(frozen.into());
        }
        let start = frames.end();
        replay(&file, &mut frames, u64::MAX, &mut layers.active)?;
        let tail = frames.finish()?;
        let (dir, is_empty) = (dir.clone(), tail.end() == start);
        let (closed, other_failed) = (false, false);
        let journal = Journal { dir, capacity, cycle, file, tail, is_empty, closed, other_failed };
        Ok((journal, layers))
    }

    /// Whether a frame can go in this cycle. One that is too large for any may grow the file.
    pub fn has_room(&self, body_len: u64) -> bool {
        let fits = self.tail.end() + frame_len(body_len) + frame_len(0) <= self.capacity;
        (fits || self.is_empty) && !self.closed && !self.tail.sync_failed()
    }

    pub fn is_half_full(&self) -> bool {
        self.tail.end() > self.capacity / 2
    }

    pub fn append(&mut self, body: &[&[u8]]) -> StoreResult<()> {
        self.tail.append(&self.file, body)?;
        self.is_empty = false;
        Ok(())
    }

    /// Starts the next cycle over the one before this, which must be folded.
    pub fn turn(&mut self) -> StoreResult<u64> {
        let opening = Opening { cycle: self.cycle + 1, previous_end: self.tail.end() };
        let name = name(opening.cycle);
        let tail = if self.other_failed {
            let draft = self.dir.create(DRAFT)?;
            fill(&draft, 0, self.capacity).inspect_err(|_| drop(draft.set_len(0)))?;
            let tail = opening.write(&draft)?;
            self.closed = true;
            self.dir.rename(DRAFT, name)?;
            self.dir.sync()?;
            tail
        } else {
            let file = self.dir.open(name)?;
            if file.len()? > self.capacity {
                file.set_len(self.capacity)?;
            }
            self.closed = true;
            opening.write(&file).inspect_err(|_| self.other_failed = true)?
        };
        self.file = self.dir.open(name)?;
        self.other_failed = std::mem::replace(&mut self.tail, tail).sync_failed();
        (self.cycle, self.is_empty, self.closed) = (opening.cycle, true, false);
        Ok(self.cycle)
    }
}

fn replay(file: &Handle, frames: &mut Frames, end: u64, layer: &mut Layer) -> StoreResult<()> {
    while frames.end() < end
        && let Some((offset, mut body)) = frames.next()?
    {
        while !body.is_empty() {
            let write = decode(&mut body);
            layer.apply(write.ok_or_else(|| file.damaged(offset, "a commit cannot be read"))?);
        }
    }
    Ok(())
}

/// Each write is its kind, then two byte strings with their lengths.
pub(super) fn encode(writes: &[Write]) -> Vec<u8> {
    let fields = writes.iter().map(|write| match write {
        Write::Put(key, value) => (PUT, [&key[..], &value[..]]),
        Write::Delete(key) => (DELETE, [&key[..], &[]]),
        Write::DeleteRange(keys) => (DELETE_RANGE, [&keys.start[..], &keys.end[..]]),
    });
    let len = fields.clone().map(|(_, [first, second])| 9 + first.len() + second.len()).sum();
    let mut encoded = Vec::with_capacity(len);
    for (kind, strings) in fields {
        encoded.push(kind);
        for string in strings {
            encoded.extend_from_slice(&(string.len() as u32).to_le_bytes());
            encoded.extend_from_slice(string);
        }
    }
    encoded
}

pub(super) fn decode(body: &mut &[u8]) -> Option<Write> {
    let kind = *body.split_off_first()?;
    let mut string = || {
        let len = u32::from_le_bytes(body.split_off(..4)?.try_into().ok()?);
        body.split_off(..len as usize).map(<[u8]>::to_vec)
    };
    match (kind, string()?, string()?) {
        (PUT, key, value) => Some(Write::Put(key, Bytes::from(value))),
        (DELETE, key, _) => Some(Write::Delete(key)),
        (DELETE_RANGE, start, end) => Some(Write::DeleteRange(start..end)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::StoreError;
    use crate::store::files::simulated::SimulatedFiles;

    #[test]
    fn an_impossible_cycle_is_damage() {
        let dir = Dir::new(Arc::new(SimulatedFiles::new(1)), "/".as_ref());
        for name in [0, 1].map(name) {
            let opening = Opening { cycle: u64::MAX, previous_end: 0 };
            opening.write(&dir.create(name).unwrap()).unwrap();
        }
        assert!(matches!(Journal::recover(&dir, 4096, 0), Err(StoreError::Damaged { .. })));
    }
}
