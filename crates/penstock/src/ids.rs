//! The opaque strings that name messages, leases and dead letters.
//!
//! Each is a letter, so that it never looks like a flag, and then fixed-width fields in base64.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use penstock_core::delivery::{LaneId, Sequence};

use crate::store::TopicId;

/// Where a message is in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    pub topic: TopicId,
    pub partition: u16,
    pub sequence: Sequence,
}

/// A position and 8 more bytes.
const WIDEST: usize = 24;

impl Position {
    fn write(self, letter: u8, extra: &[u8], out: &mut Vec<u8>) {
        let mut bytes = [0; WIDEST];
        bytes[..8].copy_from_slice(&self.topic.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.sequence.to_be_bytes());
        // A sequence never reaches its top byte.
        bytes[8] = self.partition as u8;
        bytes[16..16 + extra.len()].copy_from_slice(extra);
        let mut text = [0; WIDEST / 3 * 4];
        let length = BASE64_URL_SAFE_NO_PAD.encode_slice(&bytes[..16 + extra.len()], &mut text);
        out.push(letter);
        out.extend_from_slice(&text[..length.expect("the buffer fits the widest id")]);
    }

    fn parse<const EXTRA: usize>(letter: char, text: &str) -> Option<(Self, [u8; EXTRA])> {
        let mut bytes = [0; WIDEST];
        let length = BASE64_URL_SAFE_NO_PAD.decode_slice(text.strip_prefix(letter)?, &mut bytes);
        let (topic, rest) = bytes[..length.ok()?].split_first_chunk()?;
        let (place, extra) = rest.split_first_chunk()?;
        let position = Self {
            topic: u64::from_be_bytes(*topic),
            partition: place[0].into(),
            sequence: u64::from_be_bytes(*place) << 8 >> 8,
        };
        Some((position, extra.try_into().ok()?))
    }
}

fn text(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::with_capacity(33);
    write(&mut out);
    String::from_utf8(out).expect("base64 is ASCII")
}

/// Names a message. Its time tells it from another that took its place after a restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MessageId {
    pub position: Position,
    stamp: [u8; 5],
}

impl MessageId {
    pub fn new(position: Position, published_at_ms: u64) -> Self {
        let [stamp @ .., _, _, _] = published_at_ms.to_le_bytes();
        Self { position, stamp }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        self.position.write(b'm', &self.stamp, out);
    }

    pub fn text(self) -> String {
        text(|out| self.write(out))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Position::parse('m', text).map(|(position, stamp)| Self { position, stamp })
    }
}

/// Names one lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Receipt {
    pub position: Position,
    pub token: u64,
}

impl Receipt {
    pub fn write(self, out: &mut Vec<u8>) {
        self.position.write(b'r', &self.token.to_le_bytes(), out);
    }

    pub fn text(self) -> String {
        text(|out| self.write(out))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (position, token) = Position::parse('r', text)?;
        Some(Self { position, token: u64::from_le_bytes(token) })
    }
}

/// Names a dead letter. A subscription has at most one for a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryId {
    pub lane: LaneId,
    pub position: Position,
}

impl EntryId {
    pub fn text(self) -> String {
        text(|out| self.position.write(b'd', &self.lane.to_le_bytes(), out))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (position, lane) = Position::parse('d', text)?;
        Some(Self { lane: u64::from_le_bytes(lane), position })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POSITION: Position = Position { topic: u64::MAX - 5, partition: 255, sequence: 1 << 50 };

    #[test]
    fn each_kind_of_id_reads_back_and_is_no_other_kind() {
        let message = MessageId::new(POSITION, 1_800_000_000_000);
        let receipt = Receipt { position: POSITION, token: 9 };
        let entry = EntryId { lane: 3, position: POSITION };
        assert_eq!(MessageId::parse(&message.text()), Some(message));
        assert_eq!(Receipt::parse(&receipt.text()), Some(receipt));
        assert_eq!(EntryId::parse(&entry.text()), Some(entry));
        for other in [&message.text(), &entry.text(), "", "r", "ré", &"r".repeat(100)] {
            assert_eq!(Receipt::parse(other), None);
        }
    }
}
