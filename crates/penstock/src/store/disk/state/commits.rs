//! Commits as the state's journal holds them.

use bytes::Bytes;

use super::layer::{Layer, Layers};
use crate::store::disk::dir::Dir;
use crate::store::disk::journal::{Journal, Size};
use crate::store::{StoreResult, Write};

const PUT: u8 = 1;
const DELETE: u8 = 2;
const DELETE_RANGE: u8 = 3;

/// Opens the journal, and replays every cycle after `folded`.
pub(super) fn recover(dir: &Dir, capacity: u64, folded: u64) -> StoreResult<(Journal, Layers)> {
    let mut layers = [folded + 1, folded + 2].map(Layer::new);
    let replay = |cycle: u64, _, mut body: &[u8]| {
        while !body.is_empty() {
            let Some(write) = decode(&mut body) else { return false };
            layers[(cycle - folded - 1) as usize].apply(write);
        }
        true
    };
    let journal = Journal::recover(dir, Size { capacity, filled: capacity }, Some(folded), replay)?;
    let [first, second] = layers;
    let layers = if journal.cycle() == first.cycle {
        Layers { active: first, frozen: None }
    } else {
        Layers { active: second, frozen: Some(first.into()) }
    };
    Ok((journal, layers))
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
