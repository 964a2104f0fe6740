//! A run: records sorted by key, written once.
//!
//! Keys are spread evenly, so a key's slot follows from its value and no index is searched. The
//! run starts with a directory of one line for each slot, and the slots' records follow in order.
//!
//! | Part | Bytes |
//! |---|---|
//! | Line | Bloom filter 44, offset of the slot's records 8, their length 4, their CRC 4, the line's CRC 4 |
//! | Record | key 16, one more than the value's length or 0 for a removal 4, value |

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::disk::{Cache, Disk, Extent};

const LINE_BYTES: usize = 64;
const BLOOM_BYTES: usize = 44;
/// With 11 bits of filter for each record, about one absent key in a hundred costs a read.
const SLOT_RECORDS: u64 = 32;
const SLOT_BYTES: u64 = 2048;
/// What a record takes beside its value.
pub(super) const RECORD_BYTES: usize = 20;

/// A key, and its value or `None` if it was removed.
pub(super) type Record<'a> = (u128, Option<&'a [u8]>);

pub(super) struct Run {
    extent: Extent,
    /// A copy of the directory, if there was room for one.
    directory: Option<Cache>,
    pub slots: u64,
    /// How many slots are written. Only a run that is whole may be read.
    pub written_slots: u64,
    pub records: u64,
    /// The size of its records.
    pub bytes: u64,
}

impl Run {
    /// An unwritten run with room for this many records, of this size in all.
    pub(super) fn new(disk: &Arc<Disk>, records: u64, bytes: u64) -> io::Result<Self> {
        let slots =
            records.div_ceil(SLOT_RECORDS).max(bytes.div_ceil(SLOT_BYTES).min(records)).max(1);
        let directory_bytes = slots * LINE_BYTES as u64;
        let extent = disk.extent(directory_bytes + bytes)?;
        let directory = usize::try_from(directory_bytes).ok().and_then(|size| disk.cache(size));
        Ok(Self { extent, directory, slots, written_slots: 0, records: 0, bytes: 0 })
    }

    pub(super) fn slot_of(&self, key: u128) -> u64 {
        (((key >> 64) * u128::from(self.slots)) >> 64) as u64
    }

    /// Writes the next slots, up to `end`, given all their records in order. After an error it may
    /// be called again.
    pub(super) fn append(&mut self, end: u64, records: &[Record]) -> io::Result<()> {
        let data_start = self.slots * LINE_BYTES as u64 + self.bytes;
        let mut lines = Vec::with_capacity((end - self.written_slots) as usize * LINE_BYTES);
        let mut data =
            Vec::with_capacity(records.iter().map(|(_, value)| record_bytes(*value)).sum());
        let mut rest = records.iter().peekable();
        for slot in self.written_slots..end {
            let (start, mut bloom) = (data.len(), [0; BLOOM_BYTES]);
            while let Some(&(key, value)) = rest.next_if(|(key, _)| self.slot_of(*key) == slot) {
                bloom_bits(key).for_each(|(byte, bit)| bloom[byte] |= bit);
                data.put_u128_le(key);
                data.put_u32_le(value.map_or(0, |value| value.len() as u32 + 1));
                data.extend_from_slice(value.unwrap_or_default());
            }
            let block = &data[start..];
            let length = u32::try_from(block.len()).map_err(io::Error::other)?;
            Line { bloom, offset: data_start + start as u64, length, crc: crc32fast::hash(block) }
                .put(&mut lines);
        }
        debug_assert!(rest.next().is_none(), "every record belongs to one of the slots");
        let lines_start = self.written_slots * LINE_BYTES as u64;
        self.extent.write(&data, data_start)?;
        self.extent.write(&lines, lines_start)?;
        if let Some(directory) = &mut self.directory {
            directory.bytes[lines_start as usize..][..lines.len()].copy_from_slice(&lines);
        }
        self.written_slots = end;
        self.records += records.len() as u64;
        self.bytes += data.len() as u64;
        Ok(())
    }

    /// What the run says of a key: nothing, that it was removed, or its value.
    pub(super) fn find(&self, key: u128) -> io::Result<Option<Option<Vec<u8>>>> {
        let mut line = [0; LINE_BYTES];
        self.read_lines(&mut line, self.slot_of(key))?;
        let line = Line::parse(&line);
        if !bloom_bits(key).all(|(byte, bit)| line.bloom[byte] & bit != 0) {
            return Ok(None);
        }
        let data = self.read_records(&[line])?;
        let found = records(&data).find(|record| record.0 == key);
        Ok(found.map(|(_, value)| value.map(Vec::from)))
    }

    /// The bytes of some slots, for [`records`].
    pub(super) fn read_slots(&self, slots: Range<u64>) -> io::Result<Vec<u8>> {
        let mut lines = vec![0; (slots.end - slots.start) as usize * LINE_BYTES];
        self.read_lines(&mut lines, slots.start)?;
        self.read_records(&lines.as_chunks().0.iter().map(Line::parse).collect::<Vec<_>>())
    }

    fn read_lines(&self, lines: &mut [u8], first_slot: u64) -> io::Result<()> {
        let offset = first_slot * LINE_BYTES as u64;
        if let Some(directory) = &self.directory {
            lines.copy_from_slice(&directory.bytes[offset as usize..][..lines.len()]);
            return Ok(());
        }
        self.extent.read(lines, offset)?;
        lines.chunks(LINE_BYTES).try_for_each(|line| {
            let (fields, mut crc) = line.split_at(LINE_BYTES - 4);
            verify(fields, crc.get_u32_le())
        })
    }

    /// Reads the records of consecutive lines.
    fn read_records(&self, lines: &[Line]) -> io::Result<Vec<u8>> {
        let mut data = vec![0; lines.iter().map(|line| line.length as usize).sum()];
        self.extent.read(&mut data, lines.first().map_or(0, |line| line.offset))?;
        let mut rest = &data[..];
        for line in lines {
            let block;
            (block, rest) = rest.split_at(line.length as usize);
            verify(block, line.crc)?;
        }
        Ok(data)
    }
}

struct Line {
    bloom: [u8; BLOOM_BYTES],
    offset: u64,
    length: u32,
    crc: u32,
}

impl Line {
    fn put(&self, lines: &mut Vec<u8>) {
        let start = lines.len();
        lines.extend_from_slice(&self.bloom);
        lines.put_u64_le(self.offset);
        lines.put_u32_le(self.length);
        lines.put_u32_le(self.crc);
        lines.put_u32_le(crc32fast::hash(&lines[start..]));
    }

    fn parse(line: &[u8; LINE_BYTES]) -> Self {
        let (mut line, mut bloom) = (&line[..], [0; BLOOM_BYTES]);
        line.copy_to_slice(&mut bloom);
        Self { bloom, offset: line.get_u64_le(), length: line.get_u32_le(), crc: line.get_u32_le() }
    }
}

pub(super) fn record_bytes(value: Option<&[u8]>) -> usize {
    RECORD_BYTES + value.map_or(0, <[u8]>::len)
}

/// The records in bytes that passed their checksum.
pub(super) fn records(mut data: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let key = data.try_get_u128_le().ok()?;
        match data.try_get_u32_le().ok()?.checked_sub(1) {
            Some(length) => Some((key, Some(data.split_off(..length as usize)?))),
            None => Some((key, None)),
        }
    })
}

/// A key's bits in a filter, as bytes and masks. They come from the half that picks no slot.
fn bloom_bits(key: u128) -> impl Iterator<Item = (usize, u8)> {
    let mut fraction = key as u64;
    (0..6).map(move |_| {
        let scaled = u128::from(fraction) * (8 * BLOOM_BYTES as u128);
        fraction = scaled as u64;
        let bit = (scaled >> 64) as usize;
        (bit / 8, 1 << (bit % 8))
    })
}

fn verify(bytes: &[u8], crc: u32) -> io::Result<()> {
    if crc32fast::hash(bytes) == crc {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "a checksum does not match"))
}
