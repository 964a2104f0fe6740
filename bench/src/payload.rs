//! The message that every system carries, and the record of which ones have arrived.

use anyhow::{Context, Result, ensure};

pub const BYTES: usize = 256;

const HEAD: &[u8] = br#"{"id":""#;
const DIGITS: usize = 12;
const TAIL: [u8; BYTES - HEAD.len() - DIGITS] = {
    let mut tail = [b'x'; BYTES - HEAD.len() - DIGITS];
    *tail.first_chunk_mut().unwrap() = *br#"","customer":"c-20417","note":""#;
    *tail.last_chunk_mut().unwrap() = *br#""}"#;
    tail
};

/// Appends the JSON object that carries `number`.
pub fn write(out: &mut Vec<u8>, number: u64) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.extend_from_slice(HEAD);
    out.resize(out.len() + DIGITS - digits.len(), b'0');
    out.extend_from_slice(digits);
    out.extend_from_slice(&TAIL);
}

/// Checks every byte of a payload, and returns its number.
pub fn read(payload: &[u8]) -> Result<u64> {
    let digits = payload.strip_prefix(HEAD).and_then(|rest| rest.strip_suffix(&TAIL));
    let number = digits.filter(|digits| digits.len() == DIGITS).and_then(decimal);
    number.with_context(|| format!("a payload was changed: {}", payload.escape_ascii()))
}

/// The value of text that is all digits.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let is_number = (1..20).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
}

/// A one-to-one mix, for a choice that looks random and is the same in every run.
pub fn scramble(number: u64) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(number)))
}

/// Which messages one subscription has received.
#[derive(Default)]
pub struct Tally {
    bits: Vec<u64>,
    count: u64,
}

impl Tally {
    /// Nothing fails during a run, so a second delivery is as wrong as an invented one.
    pub fn record(&mut self, number: u64, published: u64) -> Result<()> {
        ensure!(number < published, "message {number} arrived, but was never published");
        let (word, bit) = ((number / 64) as usize, 1 << (number % 64));
        if self.bits.len() <= word {
            self.bits.resize(word + 1, 0);
        }
        ensure!(self.bits[word] & bit == 0, "message {number} arrived twice");
        self.bits[word] |= bit;
        self.count += 1;
        Ok(())
    }

    pub fn contains(&self, number: u64) -> bool {
        self.bits.get((number / 64) as usize).is_some_and(|word| word & 1 << (number % 64) != 0)
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_is_json_that_carries_its_number_and_shows_any_damage() {
        let mut payload = Vec::new();
        write(&mut payload, 90_210);
        assert_eq!(payload.len(), BYTES);
        assert!(serde_json::from_slice::<serde_json::Value>(&payload).unwrap().is_object());
        assert_eq!(read(&payload).unwrap(), 90_210);
        for index in 0..BYTES {
            let mut damaged = payload.clone();
            damaged[index] = b'!';
            assert!(read(&damaged).is_err(), "byte {index}");
        }
    }

    #[test]
    fn repeated_and_invented_messages_do_not_count() {
        let mut tally = Tally::default();
        tally.record(70, 71).unwrap();
        assert!(tally.record(70, 71).is_err());
        assert!(tally.record(71, 71).is_err());
        assert_eq!(tally.count(), 1);
        assert!(tally.contains(70) && !tally.contains(71) && !tally.contains(700));
    }
}
