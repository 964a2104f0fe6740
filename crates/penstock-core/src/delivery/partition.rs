//! One partition's lanes: their settings, their leases, and what must be stored.

use std::collections::HashMap;

use super::lane::{Context, Lane, LaneOrigin};
use super::{Changes, Fault, Grant, LaneId, LaneSpec, Millis, Sequence};

/// The delivery state of one partition, for all its subscriptions.
pub struct Partition {
    /// Prerequisites come before their dependents.
    pub(super) lanes: Vec<Lane>,
    pub(super) cx: Context,
    /// The end of the durable log.
    pub(super) head: Sequence,
    /// Which lane's needs are served first, so that a long scan starves no other.
    pub(super) turn: usize,
    /// The same for the lanes that have overdue pages.
    pub(super) overdue_turn: usize,
    /// The indexes of the lanes in each [family](super::residency), in order.
    pub(super) families: Vec<Vec<usize>>,
    indexes: foldhash::HashMap<LaneId, usize>,
    pub(super) durable_generation: u64,
}

impl Partition {
    /// A partition with no lanes, whose log ends at `head`. `seed` must differ at each start, so
    /// that old receipts are stale.
    pub fn new(head: Sequence, seed: u64) -> Self {
        let cx = Context {
            now: 0,
            term: None,
            generation: 1,
            barrier: 0,
            effects: Vec::new(),
            signals: Vec::new(),
            endings: Vec::new(),
            freed_keys: Vec::new(),
            is_short_of_space: false,
            has_overdue: false,
            random: fastrand::Rng::with_seed(seed),
        };
        Self {
            lanes: Vec::new(),
            cx,
            head,
            turn: 0,
            overdue_turn: 0,
            families: Vec::new(),
            indexes: foldhash::HashMap::default(),
            durable_generation: 0,
        }
    }

    /// Replaces the lanes' settings, given prerequisites first. A lane that is left out is dropped,
    /// and `origin` is asked for each new one. Stored lanes must all come in the first call.
    pub fn set_lanes(&mut self, specs: &[LaneSpec], mut origin: impl FnMut(LaneId) -> LaneOrigin) {
        let mut old: HashMap<_, _> = self.lanes.drain(..).map(|lane| (lane.id, lane)).collect();
        self.indexes.clear();
        for (index, spec) in specs.iter().enumerate() {
            let mut lane = old.remove(&spec.id).unwrap_or_else(|| Lane::new(spec, origin(spec.id)));
            lane.configure(spec);
            let prerequisites = spec.prerequisites.iter();
            lane.prerequisites =
                prerequisites.map(|it| self.indexes.get(&it.lane).copied()).collect();
            for prerequisite in lane.prerequisites.iter().flatten() {
                self.lanes[*prerequisite].dependents.push(index);
            }
            lane.index = index;
            lane.dependents.clear();
            lane.sibling_lanes.clear();
            if let Some(owner) = spec.replay.and_then(|replay| self.index_of(replay.owner)) {
                lane.sibling_lanes = [&self.lanes[owner].sibling_lanes[..], &[owner]].concat();
                lane.sibling_lanes
                    .iter()
                    .for_each(|sibling| self.lanes[*sibling].sibling_lanes.push(index));
            }
            lane.resume_deferred(&mut self.cx);
            self.indexes.insert(spec.id, index);
            self.lanes.push(lane);
        }
        self.find_families();
    }

    /// Drops every unsettled message, as the topic is deleted. Dead letters can still be retried.
    pub fn abandon(&mut self) {
        for lane in &mut self.lanes {
            lane.ledger.abandon();
            lane.rewind();
            lane.summary.routed = self.head;
            lane.summary.review_from = Some(0);
        }
    }

    /// Says whether the store is about to be full. While it is, a failed attempt costs nothing and
    /// makes no dead letter, so that the room that is left goes to acks.
    pub fn set_short_of_space(&mut self, is_short: bool) {
        self.cx.is_short_of_space = is_short;
    }

    /// Moves time on, ending the leases and backoffs that are due. Call it before anything else.
    pub fn advance_to(&mut self, now: Millis) {
        self.cx.now = self.cx.now.max(now);
        for index in 0..self.lanes.len() {
            self.lanes[index].time_out(&mut self.cx);
            self.lanes[index].end_backoffs(&mut self.cx);
            self.propagate();
        }
        for lane in &mut self.lanes {
            let ready_keys = lane.ready.iter().filter_map(|(_, ready)| ready.key);
            lane.keys.shed(lane.policy.key_memory_bytes, ready_keys);
        }
    }

    /// Leases up to `most` messages of a subscription, its replays' included.
    pub fn lease(&mut self, lane: LaneId, most: usize) -> Vec<Grant> {
        let index = self.index_of(lane).filter(|index| self.lanes[*index].replay.is_none());
        let Some(index) = index else { return Vec::new() };
        let grants = self.lease_with_replays(index, most);
        self.propagate();
        grants
    }

    /// Settles a message. Returns how long its lease lasted, or `None` if the ack is stale.
    pub fn ack(&mut self, lane: LaneId, sequence: Sequence, token: u64) -> Option<Millis> {
        self.on_lease(lane, sequence, token, |lane, cx| lane.ack(cx, sequence, token))
    }

    /// Ends a lease with a failure. Returns false if it had ended already.
    pub fn fail(&mut self, lane: LaneId, sequence: Sequence, token: u64, fault: Fault) -> bool {
        self.on_lease(lane, sequence, token, |lane, cx| lane.fail(cx, sequence, token, fault))
    }

    /// Gives a message back at no cost. Returns false if its lease had ended already.
    pub fn release(&mut self, lane: LaneId, sequence: Sequence, token: u64) -> bool {
        self.on_lease(lane, sequence, token, |lane, cx| lane.release(cx, sequence, token))
    }

    /// Starts a lease's timeout again. Returns false if it had ended already.
    pub fn extend(&mut self, lane: LaneId, sequence: Sequence, token: u64) -> bool {
        self.on_lease(lane, sequence, token, |lane, cx| lane.extend(cx, sequence, token))
    }

    fn on_lease<T: Default>(
        &mut self,
        lane: LaneId,
        sequence: Sequence,
        token: u64,
        work: impl FnOnce(&mut Lane, &mut Context) -> T,
    ) -> T {
        // `work` checks the token too, so the holder is looked for only among several lanes.
        let alone = self.index_of(lane).filter(|index| self.lanes[*index].sibling_lanes.is_empty());
        let holder = alone.or_else(|| self.holder(lane, sequence, token));
        let Some(index) = holder else { return T::default() };
        let result = work(&mut self.lanes[index], &mut self.cx);
        self.propagate();
        result
    }

    /// The lane that has a lease of this subscription's: its own, or one of its replays.
    pub(super) fn holder(&self, lane: LaneId, sequence: Sequence, token: u64) -> Option<usize> {
        let index = self.index_of(lane)?;
        let siblings = self.lanes[index].sibling_lanes.iter().copied();
        siblings.chain([index]).find(|it| self.lanes[*it].leases.is_current(sequence, token))
    }

    pub(super) fn index_of(&self, lane: LaneId) -> Option<usize> {
        self.indexes.get(&lane).copied()
    }

    /// As `lease`. With a `term`, the leases last that long, for a worker that times itself.
    pub fn lease_for(&mut self, lane: LaneId, most: usize, term: Option<Millis>) -> Vec<Grant> {
        self.cx.term = term;
        let grants = self.lease(lane, most);
        self.cx.term = None;
        grants
    }

    pub(super) fn lane(&self, lane: LaneId) -> Option<&Lane> {
        Some(&self.lanes[self.index_of(lane)?])
    }

    /// The generation that must be durable before anything done so far is confirmed.
    pub fn barrier(&self) -> u64 {
        self.cx.barrier
    }

    /// Whether there are changes that should be stored at once. Routing alone can wait, as it can
    /// be done again, until its pages take up memory.
    pub fn must_store(&self) -> bool {
        self.cx.barrier == self.cx.generation
            || self
                .lanes
                .iter()
                .any(|lane| lane.ledger.dirty_pages() > 2 + 3 * lane.policy.spare_pages)
    }

    /// Whether there is anything to store.
    pub fn has_changes(&self) -> bool {
        self.must_store() || self.lanes.iter().any(Lane::has_changes)
    }

    /// Whether every change made so far has been taken and confirmed.
    pub fn is_stored(&self) -> bool {
        !self.has_changes() && self.durable_generation + 1 == self.cx.generation
    }

    /// Takes all that must be stored.
    pub fn take_changes(&mut self) -> Changes {
        let generation = self.cx.generation;
        self.cx.generation += 1;
        let lanes = self.lanes.iter_mut().filter_map(Lane::take_changes).collect();
        Changes { generation, lanes, effects: std::mem::take(&mut self.cx.effects) }
    }

    /// Notes that a generation of changes is durable.
    pub fn confirm(&mut self, generation: u64) {
        self.durable_generation = self.durable_generation.max(generation);
        // Installing evicts too, so this is only for pages that piled up while they were unstored.
        if generation.is_multiple_of(4) {
            (0..self.families.len()).for_each(|family| self.evict_spare_pages(family));
        }
    }
}
