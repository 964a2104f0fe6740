//! Reading a file of frames around its damage.

use bytes::Bytes;

use super::dir::{Dir, Handle};
use super::frames::{HEADER, PREAMBLE, frame_len, u32_at};
use crate::store::{StoreError, StoreResult};

/// A frame, or a stretch of the file that should hold confirmed frames and does not.
pub(super) struct Piece {
    pub offset: u64,
    /// All after the place of its first header.
    pub body: Bytes,
    pub is_intact: bool,
    /// The space that it takes, or took before the file was cut short.
    pub len: u64,
}

impl Piece {
    pub fn problem(&self, dir: &Dir, name: &str) -> StoreError {
        let problem = "a confirmed write fails its checksum".into();
        StoreError::Damaged { path: dir.path.join(name), offset: self.offset, problem }
    }

    pub fn is_opening(&self) -> bool {
        self.is_intact && self.offset == PREAMBLE
    }
}

/// A whole file, with zeros for the blocks that the disk cannot read.
pub(super) fn read_file(file: &Handle) -> StoreResult<Bytes> {
    const BLOCK: usize = 4096;
    let mut bytes = vec![0; file.len()? as usize];
    if file.read_into(0, &mut bytes).is_err() {
        for (offset, block) in (0..).step_by(BLOCK).zip(bytes.chunks_mut(BLOCK)) {
            file.read_into(offset, block).unwrap_or_else(|_| block.fill(0));
        }
    }
    Ok(bytes.into())
}

/// What every header of one file has in common, whatever its salt was: the salt's first half, and
/// the difference that the second makes to a CRC of twelve bytes.
type Signature = (u32, u32);

/// Reads some bytes as a header: its signature, and its body's length and checksum.
fn header(bytes: &[u8], offset: u64) -> Option<(Signature, u64, u32)> {
    let header = bytes.get(offset as usize..)?.get(..HEADER as usize)?;
    let signature =
        (u32_at(header, 0) ^ offset as u32, u32_at(header, 12) ^ crc32fast::hash(&header[..12]));
    Some((signature, u32_at(header, 4).into(), u32_at(header, 8)))
}

/// The salt gives the signature if the first header agrees with it. Otherwise the first two headers
/// in a row that agree with each other do: chance cannot match 64 bits.
fn find_signature(bytes: &[u8], within: u64) -> Option<Signature> {
    let (first, ..) = header(bytes, PREAMBLE)?;
    let mut seeded = crc32fast::Hasher::new_with_initial(u32_at(bytes, 12));
    seeded.update(&[0; 12]);
    if first == (u32_at(bytes, 8), seeded.finalize() ^ crc32fast::hash(&[0; 12])) {
        return Some(first);
    }
    (PREAMBLE..within.min(bytes.len() as u64)).step_by(HEADER as usize).find_map(|offset| {
        let (signature, len, _) = header(bytes, offset).filter(|(_, len, _)| *len > 0)?;
        (header(bytes, offset + frame_len(len))?.0 == signature).then_some(signature)
    })
}

/// Cuts a file into pieces, up to `confirmed_end` if that is known, and leaves out a torn tail. The
/// first frame that can be read must begin `within` so many bytes.
pub(super) fn pieces(bytes: &Bytes, confirmed_end: Option<u64>, within: u64) -> Vec<Piece> {
    let file_len = bytes.len() as u64;
    let piece = |offset: u64, body_len: u64, len, is_intact| {
        let body = (offset + HEADER).min(file_len)..(offset + HEADER + body_len).min(file_len);
        Piece { offset, body: bytes.slice(body.start as usize..body.end as usize), is_intact, len }
    };
    let gap =
        |from: u64, to: u64| piece(from, (to - from).saturating_sub(HEADER), to - from, false);
    let end = confirmed_end.unwrap_or(file_len).max(PREAMBLE);
    let Some(signature) = find_signature(bytes, within) else { return vec![gap(PREAMBLE, end)] };

    let (mut pieces, mut covered, mut offset) = (Vec::new(), PREAMBLE, PREAMBLE);
    // A valid header proves that all before it was synced.
    let mut proven = confirmed_end.unwrap_or(0);
    while offset < end.min(file_len) {
        let Some((_, body_len, crc)) = header(bytes, offset).filter(|it| it.0 == signature) else {
            offset += HEADER;
            continue;
        };
        pieces.extend((covered < offset).then(|| gap(covered, offset)));
        let mut frame = piece(offset, body_len, frame_len(body_len), false);
        frame.is_intact =
            frame.body.len() as u64 == body_len && crc32fast::hash(&frame.body) == crc;
        (proven, covered) = (proven.max(offset), offset + frame.len);
        pieces.extend((body_len > 0).then_some(frame));
        offset = covered;
    }
    pieces.extend((covered < end).then(|| gap(covered, end)));
    pieces.retain(|piece| piece.is_intact || piece.offset < proven);
    pieces
}
