//! Numbers that rise with time, and that no two nodes share.

use crate::store::roster::NodeSlot;

/// A number is a time in milliseconds, and then this many bits of count and slot.
pub(crate) const LOW_BITS: u32 = 20;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Numbering {
    pub slot: NodeSlot,
    /// Every later number is above this.
    pub last: u64,
}

impl Numbering {
    pub fn next(&mut self, now_ms: u64) -> u64 {
        let first_free = ((self.last >> NodeSlot::BITS) + 1) << NodeSlot::BITS;
        self.last = first_free.max(now_ms << LOW_BITS) | u64::from(self.slot);
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rise_whatever_the_clock_does_and_differ_between_slots() {
        let numbers = |slot| {
            let mut numbering = Numbering { slot, last: 0 };
            [5, 5, 4, 6].map(|now_ms| numbering.next(now_ms))
        };
        assert!(numbers(3).is_sorted_by(|a, b| a < b));
        assert_eq!(numbers(3).map(|number| number >> LOW_BITS), [5, 5, 5, 6]);
        assert!(numbers(3).iter().all(|number| !numbers(4).contains(number)));
    }
}
