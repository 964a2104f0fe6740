//! Which stretches of a log are worth rewriting, and which of them together.

use std::collections::HashMap;
use std::ops::Range;

use penstock_core::delivery::Millis;

use super::needs::Outline;
use crate::store::{Stretch, Usage};

/// Rewriting this much costs no more than its syncs do.
const SMALL_BYTES: u64 = 128 << 10;
/// Stretches are joined only up to this size, so that a rewrite needs little free space.
const JOINED_BYTES: u64 = 4 << 20;

/// The stretches that have been examined, by their ids.
pub(super) type Examined = HashMap<u64, Finding>;

/// What is known of a stretch, so that it is not read again until something has changed.
pub(super) struct Finding {
    pub stretch: Stretch,
    pub outlines: Vec<Outline>,
    pub pressure: Pressure,
    /// How many of its messages were to be retained, and how many to be kept in all.
    pub needed: (u64, u64),
    /// Whether what they take was measured. If not, it was being drained.
    pub is_measured: bool,
    /// What it would take after a rewrite, if that is worth making.
    pub kept_bytes: Option<u64>,
    /// Whether a rewrite that it was part of has met damage, which must not stop its neighbours'.
    pub stays_apart: bool,
    pub look_again_at: Millis,
}

/// What a rewrite is wanted for, besides freeing space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pressure {
    /// Nothing: the topic is deleted, or the disk has no room for a copy that frees none.
    SpaceOnly,
    /// What only dead letters need should stop being retained.
    Usual,
    /// The topic is near its `max_bytes`.
    NearLimit,
}

/// Halving bounds both the waste and the copying: a byte is copied about once.
pub(super) fn is_worth_rewriting(before: Usage, after: Usage, pressure: Pressure) -> bool {
    let counts = |usage: Usage| (usage.messages, usage.dead_messages);
    let frees_half = 2 * after.all_bytes() <= before.all_bytes();
    let retains_at_most = |sixteenths: u64| {
        after.messages < before.messages && 16 * after.bytes <= sixteenths * before.bytes
    };
    let is_enough = match pressure {
        Pressure::SpaceOnly => false,
        Pressure::Usual => retains_at_most(8),
        Pressure::NearLimit => retains_at_most(15),
    };
    counts(after) != counts(before) && (frees_half || is_enough || after.all_bytes() <= SMALL_BYTES)
}

/// The stretches to rewrite as one, given what is left of each that is worth it. Small neighbours
/// are taken along, so that their number follows the bytes that are kept and not the time that passes.
pub(super) fn rewrites(stretches: &[Stretch], kept_bytes: &[Option<u64>]) -> Vec<Range<usize>> {
    // Each is some stretches, what they will take, and whether they are to be rewritten.
    let mut groups: Vec<(Range<usize>, u64, bool)> = Vec::new();
    for (place, (stretch, kept)) in stretches.iter().zip(kept_bytes).enumerate() {
        let (mut first, mut bytes) = (place, kept.unwrap_or(stretch.usage.all_bytes()));
        // Joining only what is no larger keeps any byte from being copied more than a few times.
        while kept.is_some()
            && stretches[first].joins_previous
            && let Some((earlier, more, _)) = groups.pop_if(|(_, more, _)| {
                *more <= bytes.max(SMALL_BYTES) && (*more == 0 || bytes + *more <= JOINED_BYTES)
            })
        {
            (first, bytes) = (earlier.start, bytes + more);
        }
        groups.push((first..place + 1, bytes, kept.is_some()));
    }
    groups.into_iter().filter(|group| group.2).map(|group| group.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn usage(mib: u64, dead_mib: u64) -> Usage {
        Usage {
            messages: mib,
            bytes: mib * MIB,
            dead_messages: dead_mib,
            dead_bytes: dead_mib * MIB,
        }
    }

    #[test]
    fn a_stretch_is_rewritten_once_half_of_it_can_go_or_its_topic_needs_the_room() {
        let is_worth = |after, pressure| is_worth_rewriting(usage(64, 0), after, pressure);
        assert!(is_worth(usage(32, 0), Pressure::SpaceOnly));
        assert!(!is_worth(usage(33, 0), Pressure::Usual));
        assert!(is_worth(usage(60, 0), Pressure::NearLimit));
        assert!(!is_worth(usage(64, 0), Pressure::NearLimit));
        assert!(is_worth(usage(0, 64), Pressure::Usual));
        assert!(!is_worth(usage(0, 64), Pressure::SpaceOnly));
        assert!(!is_worth_rewriting(usage(0, 64), usage(0, 40), Pressure::NearLimit));
    }

    #[test]
    fn one_waiting_message_in_each_stretch_leaves_few_files_and_little_copying() {
        let stretch = |bytes| {
            let usage = Usage { bytes, ..Usage::default() };
            Stretch { id: 0, spans: Vec::new(), usage, joins_previous: true }
        };
        let (mut stretches, mut copied, each) = (Vec::new(), 0, 50 << 10);
        for _ in 0..2000 {
            let mut kept = vec![None; stretches.len()];
            kept.push(Some(each));
            stretches.push(stretch(each));
            let [joined] = &rewrites(&stretches, &kept)[..] else { panic!("not one rewrite") };
            let bytes = stretches.drain(joined.clone()).map(|it| it.usage.bytes).sum();
            stretches.push(stretch(bytes));
            copied += bytes;
        }
        assert!(
            stretches.len() as u64 <= 2000 * each / (JOINED_BYTES / 2) + 8,
            "{}",
            stretches.len()
        );
        assert!(copied <= 8 * 2000 * each, "{copied}");
    }
}
