//! Append-only files of checksummed frames: the form of both segments and journals.
//!
//! A frame is written only after the one before it was synced, so a valid header anywhere proves
//! that everything before it was once whole. That is how recovery tells a torn tail from damage.
//! A *mark*, a header with no body, gives the last frame the same proof.

use std::hash::{BuildHasher, RandomState};

use super::dir::Handle;
use crate::store::{StoreError, StoreResult};

const MAGIC: &[u8; 8] = b"penstock";
/// The magic and the salt.
pub(super) const PREAMBLE: u64 = 16;
/// Also the alignment of frames, so that a header never straddles two sectors.
pub(super) const HEADER: u64 = 16;
/// Keeps every length and offset in a segment within 32 bits.
const MAX_BODY: u64 = 1 << 30;
/// Syncing into space that is already written skips the file system's own journal. Past this size
/// of frame, writing the zeros costs more than that saves.
const PREPARE_BELOW: u64 = 96 << 10;
const READ_AHEAD: u64 = 256 << 10;
static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// The space that a frame takes.
pub(super) fn frame_len(body_len: u64) -> u64 {
    HEADER + body_len.next_multiple_of(HEADER)
}

/// The little-endian number at `at`.
pub(super) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Random for each use of a file, so that neither stale frames nor a user's bytes pass as headers.
#[derive(Clone, Copy)]
struct Salt([u8; 8]);

impl Salt {
    fn tag(self, offset: u64) -> u32 {
        u32_at(&self.0, 0) ^ offset as u32
    }

    fn header(self, offset: u64, body_len: u32, body_crc: u32) -> [u8; HEADER as usize] {
        let mut header = [0; HEADER as usize];
        header[..4].copy_from_slice(&self.tag(offset).to_le_bytes());
        header[4..8].copy_from_slice(&body_len.to_le_bytes());
        header[8..12].copy_from_slice(&body_crc.to_le_bytes());
        let mut crc = crc32fast::Hasher::new_with_initial(u32_at(&self.0, 4));
        crc.update(&header[..12]);
        header[12..].copy_from_slice(&crc.finalize().to_le_bytes());
        header
    }

    /// The body's length and checksum, if these bytes are a header that was written at `offset`.
    fn parse(self, offset: u64, bytes: &[u8]) -> Option<(u32, u32)> {
        if u32_at(bytes, 0) != self.tag(offset) {
            return None;
        }
        let (body_len, body_crc) = (u32_at(bytes, 4), u32_at(bytes, 8));
        (bytes == self.header(offset, body_len, body_crc)).then_some((body_len, body_crc))
    }
}

/// The writing end of a file. It does not own the file, which may be closed between appends.
pub(super) struct Tail {
    salt: Salt,
    /// Where the confirmed frames end.
    end: u64,
    /// Where the written space ends.
    prepared: u64,
    sync_failed: bool,
}

impl Tail {
    /// Durably begins a file with its opening frame, disowning any frames that it held. When the
    /// opening is small, that is one atomic sector write.
    pub fn start(file: &Handle, opening: &[u8]) -> StoreResult<Tail> {
        let salt = Salt(RandomState::new().hash_one(&file.path).to_le_bytes());
        let header = salt.header(PREAMBLE, opening.len() as u32, crc32fast::hash(opening));
        let end = PREAMBLE + frame_len(opening.len() as u64);
        let prepared = file.len()?.max(end + HEADER);
        file.write(0, [MAGIC, &salt.0[..], &header, opening, trailer(opening.len() as u64)])?;
        file.sync()?;
        let tail = Tail { salt, end, prepared, sync_failed: false };
        tail.mark(file);
        Ok(tail)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether a sync has failed, after which the file takes no more frames.
    pub fn sync_failed(&self) -> bool {
        self.sync_failed
    }

    /// Durably adds a frame, whose body is not empty, and returns the offset of that body.
    pub fn append(&mut self, file: &Handle, body: &[&[u8]]) -> StoreResult<u64> {
        debug_assert!(!self.sync_failed);
        let body_len: u64 = body.iter().map(|part| part.len() as u64).sum();
        if body_len > MAX_BODY {
            return Err(StoreError::TooLarge { bytes: body_len, limit: MAX_BODY });
        }
        let mut crc = crc32fast::Hasher::new();
        body.iter().for_each(|part| crc.update(part));
        let header = self.salt.header(self.end, body_len as u32, crc.finalize());
        let parts = [&header[..]].into_iter().chain(body.iter().copied());
        if let Err(error) = file.write(self.end, parts.chain([trailer(body_len)])) {
            // Gives back the space taken. Recovery drops the fragment if this fails too.
            let _ = file.set_len(self.prepared);
            self.mark(file);
            return Err(error);
        }
        let (start, len) = (self.end, frame_len(body_len));
        self.prepare(file, start + len + HEADER, len);
        file.sync().inspect_err(|_| self.sync_failed = true)?;
        self.end += len;
        self.mark(file);
        Ok(start + HEADER)
    }

    /// Durably removes what earlier uses of the file left after the frames. The file keeps up to
    /// `kept_len` bytes, as zeros.
    pub fn wipe_rest(&mut self, file: &Handle, kept_len: u64) -> StoreResult<()> {
        let start = self.end + HEADER;
        self.prepared = kept_len.min(self.prepared).max(start);
        file.set_len(self.prepared)?;
        fill(file, start, self.prepared)?;
        file.sync()
    }

    /// Writes zeros ahead of small frames, but never more than the file already holds.
    fn prepare(&mut self, file: &Handle, written: u64, frame_len: u64) {
        if written <= self.prepared {
            return;
        }
        self.prepared = written;
        if frame_len < PREPARE_BELOW {
            let ahead = (frame_len * 64).clamp(128 << 10, 1 << 20).min(written);
            let target = (written + ahead).next_multiple_of(4096);
            // Only speed depends on it, so a full disk is no reason to fail.
            if fill(file, written, target).is_ok() {
                self.prepared = target;
            }
        }
    }

    /// The mark is not synced, and the next frame overwrites it. Losing it loses no data.
    fn mark(&self, file: &Handle) {
        let _ = file.write(self.end, [&self.salt.header(self.end, 0, 0)[..]]);
    }
}

/// Pads a body, and reserves the place of the mark.
fn trailer(body_len: u64) -> &'static [u8] {
    &ZEROS[..(frame_len(body_len) - body_len) as usize]
}

/// Writes zeros in small pieces: one large write makes the kernel cache the file in large units,
/// which slows every later small write.
pub(super) fn fill(file: &Handle, from: u64, to: u64) -> StoreResult<()> {
    (from..to).step_by(ZEROS.len()).try_for_each(|offset| {
        file.write(offset, [&ZEROS[..(to - offset).min(ZEROS.len() as u64) as usize]])
    })
}

/// Reads a file's frames in order, for recovery.
pub(super) struct Frames<'a> {
    file: &'a Handle,
    len: u64,
    salt: Salt,
    /// Where the last frame read begins and ends. The first is taken to include the preamble.
    last: u64,
    end: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> Frames<'a> {
    /// Also returns the opening frame, which was synced before anything referred to the file.
    pub fn open(file: &'a Handle) -> StoreResult<(Self, Vec<u8>)> {
        let mut preamble = [[0; 8]; 2];
        file.read_into(0, preamble.as_flattened_mut())?;
        if &preamble[0] != MAGIC {
            return Err(file.damaged(0, "it does not begin as a Penstock file does"));
        }
        let (len, salt, window) = (file.len()?, Salt(preamble[1]), Vec::new());
        let mut frames =
            Frames { file, len, salt, last: 0, end: PREAMBLE, window, window_start: 0 };
        let opening = frames.next()?.map(|(_, body)| body.to_vec());
        let opening = opening.ok_or_else(|| frames.damaged())?;
        frames.last = 0;
        Ok((frames, opening))
    }

    /// Where the frames read so far end.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The error for a frame that should come next and does not.
    pub fn damaged(&self) -> StoreError {
        self.file.damaged(self.end, "a confirmed write fails its checksum")
    }

    /// The next body and its offset, or `None` where the whole frames stop.
    pub fn next(&mut self) -> StoreResult<Option<(u64, &[u8])>> {
        let start = self.end + HEADER;
        let Some((len, crc)) = self.header()? else { return Ok(None) };
        let len = u64::from(len);
        if len == 0 || start + len > self.len || crc32fast::hash(self.bytes(start, len)?) != crc {
            return Ok(None);
        }
        self.last = self.end;
        self.end += frame_len(len);
        Ok(Some((start, self.bytes(start, len)?)))
    }

    /// After the last frame: drops a torn tail, refuses damage, and makes what was read durable.
    pub fn finish(mut self) -> StoreResult<Tail> {
        let marked = matches!(self.header()?, Some((0, _)));
        if self.has_later_header()? {
            return Err(self.damaged());
        }
        let (file, prepared) = (self.file, self.len.max(self.end));
        let tail = Tail { salt: self.salt, end: self.end, prepared, sync_failed: false };
        if !marked {
            // The last frame may be only in the page cache. If its sync failed, the kernel thinks
            // those pages clean, so they must be written again and not just synced.
            let (start, len) = (self.last, self.end.min(self.len) - self.last);
            match file.write(start, [self.bytes(start, len)?]) {
                Ok(()) | Err(StoreError::Full { .. }) => file.sync()?,
                Err(error) => return Err(error),
            }
            tail.mark(file);
            file.sync()?;
        }
        Ok(tail)
    }

    fn header(&mut self) -> StoreResult<Option<(u32, u32)>> {
        let (salt, offset) = (self.salt, self.end);
        if offset + HEADER > self.len {
            return Ok(None);
        }
        Ok(salt.parse(offset, self.bytes(offset, HEADER)?))
    }

    fn has_later_header(&mut self) -> StoreResult<bool> {
        let (salt, mut offset) = (self.salt, self.end + HEADER);
        while offset + HEADER <= self.len {
            let chunk = self.bytes(offset, READ_AHEAD.min(self.len - offset))?;
            for candidate in chunk.chunks_exact(HEADER as usize) {
                if salt.parse(offset, candidate).is_some() {
                    return Ok(true);
                }
                offset += HEADER;
            }
        }
        Ok(false)
    }

    fn bytes(&mut self, offset: u64, len: u64) -> StoreResult<&[u8]> {
        let window_end = self.window_start + self.window.len() as u64;
        if offset < self.window_start || offset + len > window_end {
            self.window.resize(len.max(READ_AHEAD).min(self.len - offset) as usize, 0);
            self.window_start = offset;
            self.file.read_into(offset, &mut self.window)?;
        }
        Ok(&self.window[(offset - self.window_start) as usize..][..len as usize])
    }
}
