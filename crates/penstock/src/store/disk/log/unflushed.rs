//! A topic's records that are in the shared log, and not yet in its segment.

use super::segment::RecordLocation;
use crate::store::Usage;
use crate::store::rules::Tip;

#[derive(Default)]
pub(super) struct Unflushed {
    /// For each partition, its records in order. It is empty if none has any.
    partitions: Vec<Queue>,
    pub usage: Usage,
}

#[derive(Clone, Default)]
struct Queue {
    locations: Vec<RecordLocation>,
    /// The cycle that holds each.
    cycles: Vec<u64>,
    /// The end of the partition with them.
    tip: Option<Tip>,
}

impl Unflushed {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn tip(&self, partition: usize) -> Option<Tip> {
        self.partitions.get(partition)?.tip
    }

    pub fn of(&self, partition: usize) -> &[RecordLocation] {
        self.partitions.get(partition).map_or(&[], |queue| &queue.locations)
    }

    /// A partition's records that end after a sequence, as far as one cycle holds them.
    pub fn first_cycle_after(
        &self,
        partition: usize,
        from: u64,
    ) -> Option<(u64, &[RecordLocation])> {
        let Queue { locations, cycles, .. } = self.partitions.get(partition)?;
        let first = locations.partition_point(|it| it.head.end() <= from);
        let cycle = *cycles.get(first)?;
        Some((cycle, &locations[first..cycles.partition_point(|it| *it <= cycle)]))
    }

    /// Notes a record, given the tips of the segment.
    pub fn add(&mut self, cycle: u64, location: RecordLocation, flushed: &[Tip]) {
        let (head, partition) = (location.head, usize::from(location.head.partition));
        self.partitions.resize(flushed.len(), Queue::default());
        let queue = &mut self.partitions[partition];
        let tip = queue.tip.unwrap_or(flushed[partition]);
        queue.tip = Some(tip.after(head.count, head.epoch, head.published_at_ms));
        queue.locations.push(location);
        queue.cycles.push(cycle);
        self.usage += head.usage();
    }

    /// Drops the records that the segment now has.
    pub fn drop_flushed(&mut self, flushed: &[Tip]) {
        for (queue, tip) in self.partitions.iter_mut().zip(flushed) {
            let count = queue.locations.partition_point(|it| it.head.end() <= tip.end);
            queue.locations.drain(..count).for_each(|it| self.usage -= it.head.usage());
            queue.cycles.drain(..count);
            queue.tip = queue.tip.filter(|_| !queue.locations.is_empty());
        }
        if self.partitions.iter().all(|queue| queue.locations.is_empty()) {
            self.partitions = Vec::new();
        }
    }
}
