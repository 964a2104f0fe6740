//! The backup file: a line that names its format, then checksummed items.
//!
//! Each checksum continues the one before, so an item that is missing or out of place is noticed.

use std::io::{self, Read};

use bytes::Bytes;
use penstock_core::api::{Error, Result};
use penstock_core::limits;
use serde::{Deserialize, Serialize};

use super::Contents;
use crate::store::{Part, Record, SEQUENCE_LIMIT, Start, Thinning, TopicId, raw_bytes};

const PREFIX: &str = "penstock backup ";
const FORMAT: &str = "002\n";
/// It has no thinned records, and each of its dead letters has a copy of its message.
const FIRST_FORMAT: &str = "001\n";
/// The body's length, the checksum of that, and the checksum of all so far.
const HEADER: usize = 12;

#[derive(Serialize, Deserialize)]
pub(crate) enum Item {
    /// The root key, wrapped by the master key. It comes first.
    Keyring(Vec<u8>),
    Entries(Vec<StateRow>),
    Topic(TopicId, Vec<Start>),
    Records(TopicId, Vec<Record>),
    End,
    /// Records of which some are thinned, with the thinning of each. They are read as `Records`.
    Thinned(TopicId, Vec<(Record, Thinning)>),
}

impl Item {
    pub fn records(topic: TopicId, records: Vec<Record>) -> Self {
        if !records.iter().any(Record::is_thinned) {
            return Self::Records(topic, records);
        }
        let with_thinning = |record: Record| {
            let thinning = record.thinning;
            (record, thinning)
        };
        Self::Thinned(topic, records.into_iter().map(with_thinning).collect())
    }
}

/// A key of the state store, and its value.
#[derive(Serialize, Deserialize)]
pub(crate) struct StateRow(pub Vec<u8>, #[serde(with = "raw_bytes")] pub Bytes);

fn checksum(so_far: u32, bytes: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(so_far);
    crc.update(bytes);
    crc.finalize()
}

#[derive(Default)]
pub(crate) struct Encoder {
    so_far: u32,
}

impl Encoder {
    pub fn opening() -> Bytes {
        [PREFIX, FORMAT].concat().into()
    }

    pub fn encode(&mut self, item: &Item) -> Bytes {
        let mut frame = postcard::to_extend(item, vec![0; HEADER]).expect("plain data encodes");
        let len = ((frame.len() - HEADER) as u32).to_le_bytes();
        self.so_far = checksum(self.so_far, &frame[HEADER..]);
        let header = [len, checksum(0, &len).to_le_bytes(), self.so_far.to_le_bytes()];
        frame[..HEADER].copy_from_slice(header.as_flattened());
        frame.into()
    }
}

pub(crate) struct Reader<R> {
    input: R,
    offset: u64,
    so_far: u32,
    /// What the items read so far hold.
    pub contents: Contents,
}

impl<R: Read> Reader<R> {
    /// Also returns the keyring.
    pub fn open(input: R) -> Result<(Self, Vec<u8>)> {
        let mut reader = Self { input, offset: 0, so_far: 0, contents: Contents::default() };
        let opening = reader.read_up_to(PREFIX.len() + FORMAT.len())?;
        let Some(format) = opening.strip_prefix(PREFIX.as_bytes()) else {
            return Err(Error::invalid("it is not a Penstock backup"));
        };
        let is_known = [FIRST_FORMAT, FORMAT].iter().any(|known| format == known.as_bytes());
        if !is_known && format.len() == FORMAT.len() {
            let (found, known) = (format.trim_ascii().escape_ascii(), FORMAT.trim());
            return Err(Error::invalid(format!(
                "the backup has format {found}, but this version reads formats up to {known}"
            )));
        }
        match reader.next()? {
            Some(Item::Keyring(keyring)) => Ok((reader, keyring)),
            _ => Err(damaged(0)),
        }
    }

    /// The next item, or `None` at the end of a whole backup.
    pub fn next(&mut self) -> Result<Option<Item>> {
        let start = self.offset;
        let header = self.read(HEADER)?;
        let word = |at: usize| u32::from_le_bytes(header.as_chunks().0[at]);
        if checksum(0, &header[..4]) != word(1) {
            return Err(damaged(start));
        }
        let body = self.read(word(0) as usize)?;
        self.so_far = checksum(self.so_far, &body);
        if self.so_far != word(2) {
            return Err(damaged(start));
        }
        let item = match postcard::from_bytes(&body).map_err(|_| damaged(start))? {
            Item::Thinned(topic, records) => {
                let records = records.into_iter().map(|(it, thinning)| Record { thinning, ..it });
                Item::Records(topic, records.collect())
            }
            item => item,
        };
        let is_possible = |it: &Record| it.thinning.fits(it.count, it.size(Part::Whole) as u64);
        match &item {
            Item::End if self.read_up_to(1)?.is_empty() => return Ok(None),
            Item::End => return Err(Error::invalid("the backup has other data after its end")),
            Item::Topic(_, starts) if !are_possible(starts) => return Err(damaged(start)),
            Item::Topic(..) => self.contents.topics += 1,
            Item::Records(_, records) if !records.iter().all(is_possible) => {
                return Err(damaged(start));
            }
            Item::Records(_, records) => {
                self.contents.messages += records.iter().map(|it| it.usage().messages).sum::<u64>();
            }
            Item::Keyring(_) | Item::Entries(_) | Item::Thinned(..) => {}
        }
        Ok(Some(item))
    }

    fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let bytes = self.read_up_to(len)?;
        if bytes.len() < len {
            let end = self.offset;
            return Err(Error::invalid(format!("the backup is cut short after {end} bytes")));
        }
        Ok(bytes)
    }

    fn read_up_to(&mut self, len: usize) -> Result<Vec<u8>> {
        let failed = |error: io::Error| Error::unavailable(format!("cannot read it: {error}"));
        let mut bytes = Vec::with_capacity(len.min(1 << 20));
        self.input.by_ref().take(len as u64).read_to_end(&mut bytes).map_err(failed)?;
        self.offset += bytes.len() as u64;
        Ok(bytes)
    }
}

fn are_possible(starts: &[Start]) -> bool {
    (1..=limits::PARTITIONS.into()).contains(&starts.len())
        && starts.iter().all(|start| start.sequence < SEQUENCE_LIMIT)
}

fn damaged(offset: u64) -> Error {
    Error::invalid(format!("the backup is damaged at offset {offset}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Backup;

    #[test]
    fn a_topic_that_no_bus_could_have_had_is_damage() {
        let verify = |partitions, sequence| {
            let starts = vec![Start { sequence, last_published_at_ms: 0 }; partitions];
            let mut encoder = Encoder::default();
            let items = [Item::Keyring(Vec::new()), Item::Topic(7, starts), Item::End];
            let items = items.map(|item| encoder.encode(&item)).concat();
            Backup::verify(Encoder::opening()[..].chain(&items[..]))
        };
        assert_eq!(verify(256, 1 << 50).unwrap().topics, 1);
        for (partitions, sequence) in [(0, 0), (257, 0), (1, u64::MAX)] {
            assert!(verify(partitions, sequence).unwrap_err().detail().contains("damaged"));
        }
    }
}
