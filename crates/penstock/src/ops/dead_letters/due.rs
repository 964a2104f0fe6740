//! When a dead letter is retried unasked.

use penstock_core::causes::jitter;
use penstock_core::delivery::Millis;
use xxhash_rust::xxh3::xxh3_64;

use crate::base::ids::{DeadLetterId, Position};

/// `moved_at` is when its webhook's URL last changed, which ends a wait that the old one caused.
pub(super) fn due_at(
    id: DeadLetterId,
    failed_at: Millis,
    wait: Millis,
    moved_at: Millis,
) -> Millis {
    let Position { topic, partition, sequence } = id.position;
    let words = [id.lane, topic, partition.into(), sequence, failed_at];
    let at = failed_at + wait + jitter(wait, xxh3_64(words.map(u64::to_le_bytes).as_flattened()));
    if failed_at < moved_at { at.min(moved_at) } else { at }
}
