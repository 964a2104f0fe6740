//! A journal: two files of frames, which take turns. Each turn is a *cycle*.
//!
//! The files are reused, so that a sync has no metadata to write and a write needs no free space.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dir::{Dir, Handle};
use super::frames::{Frames, Tail, fill, frame_len};
use super::pieces::{Piece, pieces, read_file};
use crate::store::{StoreError, StoreResult};

const DRAFT: &str = "journal.tmp";
/// Beyond this, the first frame found in a journal could be left from an older cycle.
const FIRST_FRAME_WITHIN: u64 = 16 << 10;

/// What a journal's writer is asked to do towards wiping both of its files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wipe {
    Begin,
    /// It turns the journal, unless appends would have to wait for the older cycle to be copied.
    GoOn,
}

/// Takes a writer through a wipe. `ask` and this both return whether the wipe is over.
pub(super) async fn wipe<F>(ask: impl Fn(Wipe) -> F) -> StoreResult<bool>
where
    F: Future<Output = StoreResult<bool>>,
{
    const TRIES: usize = 500;
    let mut step = Wipe::Begin;
    for _ in 0..TRIES {
        if ask(step).await? {
            return Ok(true);
        }
        step = Wipe::GoOn;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(false)
}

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

#[derive(Clone, Copy)]
pub(super) struct Size {
    /// What a cycle holds.
    pub capacity: u64,
    /// How much of a new file is written in advance.
    pub filled: u64,
}

pub(super) struct Journal {
    dir: Dir,
    size: Size,
    cycle: u64,
    file: Handle,
    tail: Tail,
    is_empty: bool,
    /// The next cycle's opening may be on disk, and it says where this one ends.
    closed: bool,
    /// The other file may have failed a sync, and must be replaced rather than reused.
    other_failed: bool,
    /// How many of the next turns must wipe the file that they reuse.
    wipes_due: u8,
}

impl Journal {
    /// Makes cycles 0 and 1, with so many bytes of each file written in advance.
    pub fn create(dir: &Dir, filled: u64) -> StoreResult<()> {
        for cycle in [0, 1] {
            let file = dir.create(name(cycle))?;
            fill(&file, 0, filled)?;
            Opening { cycle, previous_end: 0 }.write(&file)?;
        }
        Ok(())
    }

    /// Gives `replay` each frame of both cycles, or of those after `folded` if that is known: its
    /// cycle, its body's offset, and its body. `replay` returns false if it cannot read one.
    pub fn recover(
        dir: &Dir,
        size: Size,
        folded: Option<u64>,
        mut replay: impl FnMut(u64, u64, &[u8]) -> bool,
    ) -> StoreResult<Journal> {
        let (mut older, mut file) = (dir.open(name(0))?, dir.open(name(1))?);
        if Opening::read(&older)?.0.cycle > Opening::read(&file)?.0.cycle {
            std::mem::swap(&mut older, &mut file);
        }
        let (previous, mut older_frames) = Opening::read(&older)?;
        let (Opening { cycle, previous_end }, mut frames) = Opening::read(&file)?;
        if previous.cycle + 1 != cycle || !file.path.ends_with(name(cycle)) {
            return Err(older.damaged(0, "it does not precede the other journal"));
        }
        if let Some(folded) = folded.filter(|folded| !(folded + 1..=folded + 2).contains(&cycle)) {
            let problem = format!("it is cycle {cycle}, but the tree has up to {folded}");
            return Err(file.damaged(0, problem));
        }

        let mut replay_until = |cycle, file: &Handle, frames: &mut Frames, end| {
            while frames.end() < end
                && let Some((offset, body)) = frames.next()?
            {
                if !replay(cycle, offset, body) {
                    return Err(file.damaged(offset, "a confirmed write cannot be read"));
                }
            }
            Ok(())
        };
        if folded.unwrap_or(0) < previous.cycle {
            replay_until(previous.cycle, &older, &mut older_frames, previous_end)?;
            if older_frames.end() != previous_end {
                return Err(older_frames.damaged());
            }
        }
        let start = frames.end();
        replay_until(cycle, &file, &mut frames, u64::MAX)?;
        let tail = frames.finish()?;
        let (dir, is_empty) = (dir.clone(), tail.end() == start);
        let (closed, other_failed) = (false, false);
        Ok(Journal { dir, size, cycle, file, tail, is_empty, closed, other_failed, wipes_due: 0 })
    }

    pub fn cycle(&self) -> u64 {
        self.cycle
    }

    /// Whether a frame can go in this cycle. One that is too large for any may grow the file.
    pub fn has_room(&self, body_len: u64) -> bool {
        let fits = self.tail.end() + frame_len(body_len) + frame_len(0) <= self.size.capacity;
        (fits || self.is_empty) && !self.closed && !self.tail.sync_failed()
    }

    pub fn is_half_full(&self) -> bool {
        self.tail.end() > self.size.capacity / 2
    }

    /// Returns the offset of the frame's body.
    pub fn append(&mut self, body: &[&[u8]]) -> StoreResult<u64> {
        let offset = self.tail.append(&self.file, body)?;
        self.is_empty = false;
        Ok(offset)
    }

    /// Has the next two turns leave nothing in either file of what has been written so far.
    pub fn begin_wiping(&mut self) {
        self.wipes_due = 2;
    }

    pub fn is_wiping(&self) -> bool {
        self.wipes_due > 0
    }

    /// Starts the next cycle over the one before this, whose contents must be safe elsewhere.
    pub fn turn(&mut self) -> StoreResult<u64> {
        let opening = Opening { cycle: self.cycle + 1, previous_end: self.tail.end() };
        let name = name(opening.cycle);
        let tail = if self.other_failed {
            let draft = self.dir.create(DRAFT)?;
            fill(&draft, 0, self.size.filled).inspect_err(|_| drop(draft.set_len(0)))?;
            let tail = opening.write(&draft)?;
            self.closed = true;
            self.dir.rename(DRAFT, name)?;
            self.dir.sync()?;
            tail
        } else {
            let file = self.dir.open(name)?;
            // A journal that is not written in advance is replayed whole, so it must stay whole.
            if (1..file.len()?).contains(&self.size.filled) {
                file.set_len(self.size.filled)?;
            }
            self.closed = true;
            let mut tail = opening.write(&file).inspect_err(|_| self.other_failed = true)?;
            // The old frames may go only once the new opening has disowned them.
            if self.is_wiping() {
                let wiped = tail.wipe_rest(&file, self.size.filled);
                wiped.inspect_err(|_| self.other_failed = true)?;
            }
            tail
        };
        self.file = self.dir.open(name)?;
        self.other_failed = std::mem::replace(&mut self.tail, tail).sync_failed();
        (self.cycle, self.is_empty, self.closed) = (opening.cycle, true, false);
        self.wipes_due = self.wipes_due.saturating_sub(1);
        Ok(self.cycle)
    }
}

/// What is left of the cycles after `folded`, for a folder that may be damaged.
#[derive(Default)]
pub(super) struct Remains {
    /// The frames after the openings, and the stretches that should be frames, in order.
    pub pieces: Vec<Piece>,
    pub problems: Vec<StoreError>,
    /// Whether a whole cycle is gone.
    pub lacks_a_cycle: bool,
}

impl Remains {
    pub fn read(dir: &Dir, folded: u64) -> Self {
        let mut remains = Self::default();
        let files = [0, 1].map(|turn| {
            let bytes = dir.open(name(turn)).and_then(|file| read_file(&file));
            bytes.map_err(|error| remains.problems.push(error)).unwrap_or_default()
        });
        let openings = files.each_ref().map(|bytes| {
            let first = pieces(bytes, None, FIRST_FRAME_WITHIN).into_iter().next();
            Opening::decode(&first.filter(Piece::is_opening)?.body)
        });
        let newest = openings.iter().flatten().map(|it| it.cycle).max().unwrap_or(0);
        let newest = newest.max(folded + 1);
        remains.lacks_a_cycle = newest > folded + 2;
        for cycle in (folded + 1).max(newest - 1)..=newest {
            let (turn, other) = (cycle as usize % 2, openings[(cycle as usize + 1) % 2]);
            if openings[turn].is_some_and(|it| it.cycle != cycle) {
                remains.lacks_a_cycle = true;
                continue;
            }
            let end = other.filter(|it| it.cycle > cycle).map(|it| it.previous_end);
            for piece in pieces(&files[turn], end, FIRST_FRAME_WITHIN) {
                remains
                    .problems
                    .extend((!piece.is_intact).then(|| piece.problem(dir, name(cycle))));
                remains.pieces.extend((!piece.is_opening()).then_some(piece));
            }
        }
        remains
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::files::simulated::SimulatedFiles;

    #[test]
    fn an_impossible_cycle_is_damage() {
        let dir = Dir::new(Arc::new(SimulatedFiles::new(1)), "/".as_ref());
        for name in [0, 1].map(name) {
            let opening = Opening { cycle: u64::MAX, previous_end: 0 };
            opening.write(&dir.create(name).unwrap()).unwrap();
        }
        let size = Size { capacity: 4096, filled: 0 };
        assert!(matches!(
            Journal::recover(&dir, size, None, |_, _, _| true),
            Err(StoreError::Damaged { .. })
        ));
    }
}
