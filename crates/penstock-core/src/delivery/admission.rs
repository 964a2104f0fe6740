//! How a lane's messages come to be ready: through their key's queue, and as there is room.

use std::ops::Range;

use super::keys::{KeyQueue, QueueChange, Stop};
use super::lane::{Context, Lane, Ready};
use super::ledger::Ledger;
use super::page::{offset_of, page_len};
use super::spill::KeyBlocks;
use super::{KeyHash, Meta, Need, PageNumber, Sequence, State, page_of, page_range};

/// The keys of at least this many messages are looked up at once.
const LOOK_AHEAD: usize = if cfg!(test) { 2 } else { 64 };

/// What stands first in a key's queue.
enum Front {
    Nothing,
    Deliverable(Sequence),
    NotResident(Sequence),
}

/// Drops what is settled from the front of a key's queue, and notes what stops the rest.
fn find_front(queue: &mut KeyQueue, blocks: &mut KeyBlocks, ledger: &Ledger) -> Front {
    // If the front is in a block that is spilled, this is called again when that has come.
    while let Ok(Some(first)) = queue.positions.get(0, blocks) {
        let Some(state) = ledger.state(first) else {
            // It cannot have changed while its page was away.
            return if queue.stop.is_some() { Front::Nothing } else { Front::NotResident(first) };
        };
        queue.stop = None;
        match state {
            _ if !state.is_queued() => queue.positions.pop(),
            _ if queue.leased > 0 => break,
            _ if state.is_deliverable() => return Front::Deliverable(first),
            _ => {
                let holds = state.holds_key();
                queue.stop = Some(if holds { Stop::DeadLetter } else { Stop::Prerequisite });
                break;
            }
        }
    }
    Front::Nothing
}

impl Lane {
    /// Takes in consecutive messages from the log's index, as far as they are wanted.
    pub fn admit(&mut self, cx: &mut Context, first: Sequence, metas: &[Meta]) {
        let end = first + metas.len() as u64;
        let meta = |sequence: Sequence| &metas[(sequence - first) as usize];
        while self.ready.len() < self.policy.read_ahead
            && let Some(sequence) = self.overflow.min().filter(|at| (first..end).contains(at))
            && self.ledger.state(sequence).is_some()
        {
            let key = self.key_of(sequence, meta(sequence));
            if let Some(key) = key.filter(|key| !self.keys.is_at_hand(*key)) {
                let next = self.overflow.iter().take_while(|at| *at < end);
                let next: Vec<_> = next.take(self.policy.read_ahead).collect();
                return self.look_up(key, next.into_iter().map(|at| (at, meta(at))));
            }
            self.overflow.remove(sequence);
            self.wake(cx, sequence, key);
        }

        if let Some(sequence) = self.sought_in_overflow().filter(|at| (first..end).contains(at))
            && self.ledger.state(sequence).is_some()
        {
            let key = self.key_of(sequence, meta(sequence));
            if let Some(key) = key.filter(|key| !self.keys.is_at_hand(*key)) {
                return self.keys.look_up([key]);
            }
            self.overflow.remove(sequence);
            self.wake(cx, sequence, key);
        }

        self.skip_settled();
        // Going a page past the last deliverable message saves a read for each prerequisite's ack.
        let end = end.min(self.summary.routed).min(self.deliverable_end + page_len());
        let runs_ahead = self.runs_ahead();
        while (first..end).contains(&self.admitted) && (runs_ahead || self.has_room()) {
            let sequence = self.admitted;
            let Some(state) = self.ledger.state(sequence) else { break };
            self.admitted += 1;
            if !state.is_queued() {
                self.skip_settled();
                continue;
            }
            if let Some(key) = self.key_of(sequence, meta(sequence)) {
                if !self.keys.is_at_hand(key) {
                    self.admitted = sequence;
                    return self.look_up(key, (sequence..end).map(|at| (at, meta(at))));
                }
                // A stuck key's backlog is one long run, which then costs one lookup for each page.
                let rest = self.admitted..end.min(page_range(page_of(sequence)).end);
                self.admitted += rest.take_while(|at| meta(*at).key == Some(key)).count() as u64;
                self.enqueue(cx, sequence..self.admitted, key);
            } else if state.is_deliverable() && !self.leases.contains(sequence) {
                self.offer(cx, sequence, None);
            }
        }
    }

    /// Has a key looked up, and with it those of the messages that come next.
    fn look_up<'a>(&mut self, key: KeyHash, next: impl Iterator<Item = (Sequence, &'a Meta)>) {
        if self.keys.outbox.awaits(key) {
            return;
        }
        let queued = next.filter(|(at, _)| self.ledger.state(*at).is_some_and(State::is_queued));
        let keys = queued.filter_map(|(at, meta)| self.key_of(at, meta));
        let keys: Vec<_> = keys.take(self.policy.read_ahead.max(LOOK_AHEAD)).collect();
        self.keys.look_up(keys.into_iter().chain([key]));
    }

    /// Whether it would count more messages as held, and so fewer as buffered, once it had caught up.
    pub fn is_behind_in_counting(&mut self) -> bool {
        self.skip_settled();
        self.is_counting_held() && self.admitted < self.deliverable_end.min(self.summary.routed)
    }

    /// The read that it wants next, if it is running low.
    pub fn admission_need(&mut self) -> Option<Need> {
        let mut wanted = self.wanted_index()?;
        let number = page_of(wanted.start);
        match self.ledger.page(number) {
            None if wanted.start == self.admitted => return Some(Need::Page(self.id, number)),
            // Most of the page's index is of messages that are none of this lane's.
            Some(page) if page.is_sparse() => {
                let is_other = |at: &Sequence| !page.state(offset_of(*at)).is_live();
                wanted.end = wanted.clone().skip(1).find(is_other).unwrap_or(wanted.end);
            }
            _ => {}
        }
        Some(Need::Admit(self.id, wanted))
    }

    fn wanted_index(&mut self) -> Option<Range<Sequence>> {
        let low = self.ready.len() <= self.policy.read_ahead / 2;
        let routed = self.summary.routed;
        let rest_of_page = |from: Sequence| from..page_range(page_of(from)).end.min(routed);
        if low && let Some(from) = self.overflow.min() {
            return Some(rest_of_page(from));
        }
        if let Some(sequence) = self.sought_in_overflow() {
            return Some(sequence..sequence + 1);
        }
        if !low && !self.runs_ahead() {
            return None;
        }
        self.skip_settled();
        (self.admitted < self.deliverable_end.min(routed)).then(|| rest_of_page(self.admitted))
    }

    fn has_room(&self) -> bool {
        self.ready.len() < self.policy.read_ahead && self.overflow.is_empty()
    }

    /// Whether it admits messages that the ready set has no room for.
    fn runs_ahead(&self) -> bool {
        self.is_counting_held() || self.is_admitting_for_search()
    }

    /// What waits behind a dead letter is known only once admitted, so admission runs ahead while
    /// there is one, as long as that is cheap or the count decides what overflows.
    fn is_counting_held(&self) -> bool {
        if self.policy.exact_buffer {
            return self.ledger.count(State::stops_key) > 0;
        }
        !self.keys.has_spilled() && self.ledger.count(State::holds_key) > 0
    }

    pub fn skip_settled(&mut self) {
        let routed = self.summary.routed;
        if self.admitted < routed {
            self.admitted = self.ledger.skip_to(self.admitted, State::is_queued).unwrap_or(routed);
        }
    }

    pub fn key_of(&self, sequence: Sequence, meta: &Meta) -> Option<KeyHash> {
        meta.key.or_else(|| self.ledger.detail(sequence)?.key)
    }

    /// Adds consecutive messages of one key, which are on one resident page, to its queue.
    fn enqueue(&mut self, cx: &mut Context, run: Range<Sequence>, key: KeyHash) {
        let Some(page) = self.ledger.page(page_of(run.start)) else { return };
        let front = self.keys.with(key, |queue, blocks| {
            let is_first = queue.positions.is_empty();
            for at in run {
                let state = page.state(offset_of(at));
                if state.is_queued() {
                    queue.positions.insert(at, blocks);
                    queue.deliverable += u64::from(state.is_deliverable());
                }
            }
            if is_first { find_front(queue, blocks, &self.ledger) } else { Front::Nothing }
        });
        self.offer_front(cx, key, front);
    }

    /// Brings the ready set and the key's queue into line with an admitted message's new state.
    pub fn requeue(
        &mut self,
        cx: &mut Context,
        sequence: Sequence,
        key: Option<KeyHash>,
        old: State,
        new: State,
    ) {
        // An acked message was leased, so it is in neither set.
        if old.is_deliverable() && new != State::Acked {
            self.ready.remove(sequence);
            self.overflow.remove(sequence);
        }
        let Some(key) = key else {
            if new.is_deliverable() {
                self.wake(cx, sequence, None);
            }
            return;
        };
        self.change_queue(cx, key, &[QueueChange { sequence, old, new }]);
    }

    /// Tells a key's queue of changes, and then makes its first message ready if it can be.
    pub fn change_queue(&mut self, cx: &Context, key: KeyHash, changes: &[QueueChange]) {
        if !self.keys.is_at_hand(key) {
            return self.keys.put_off(key, changes);
        }
        let front = self.keys.with(key, |queue, blocks| {
            for &QueueChange { sequence, old, new } in changes {
                queue.deliverable += u64::from(new.is_deliverable());
                queue.deliverable = queue.deliverable.saturating_sub(old.is_deliverable().into());
                if new.is_queued() && !old.is_queued() {
                    // It may go ahead of the message that is ready now.
                    if let Ok(Some(first)) = queue.positions.get(0, blocks) {
                        self.ready.remove(first);
                    }
                    queue.positions.insert(sequence, blocks);
                }
                // A change that was put off may be to a page that has been evicted since.
                if queue.stop.is_some()
                    && !queue.positions.get(0, blocks).is_ok_and(|it| it != Some(sequence))
                {
                    queue.stop = None;
                }
            }
            find_front(queue, blocks, &self.ledger)
        });
        self.offer_front(cx, key, front);
    }

    /// Makes a message ready if nothing stands in its way. Calling it needlessly is harmless.
    pub fn wake(&mut self, cx: &mut Context, sequence: Sequence, key: Option<KeyHash>) {
        if sequence >= self.admitted {
            return;
        }
        if let Some(key) = key {
            self.advance(cx, key);
        } else if self.ledger.state(sequence).is_some_and(State::is_deliverable)
            && !self.leases.contains(sequence)
        {
            self.offer(cx, sequence, None);
        }
    }

    /// Makes a key's first message ready, if it is deliverable and no worker has the key.
    pub fn advance(&mut self, cx: &mut Context, key: KeyHash) {
        self.change_queue(cx, key, &[]);
    }

    fn offer_front(&mut self, cx: &Context, key: KeyHash, front: Front) {
        match front {
            Front::Nothing => {}
            Front::Deliverable(sequence) => self.offer(cx, sequence, Some(key)),
            Front::NotResident(sequence) => drop(self.stalled.insert((sequence, key))),
        }
    }

    fn offer(&mut self, cx: &Context, sequence: Sequence, key: Option<KeyHash>) {
        let detail = self.ledger.detail(sequence);
        if detail.is_some_and(|detail| detail.retry_at.is_some()) {
            return;
        }
        if self.ready.len() >= 2 * self.policy.read_ahead && !self.is_sought(sequence) {
            if !self.ready.contains(sequence) {
                self.overflow.insert(sequence);
            }
            return;
        }
        // A replay selects by what other lanes have done.
        let reads_others = !self.prerequisites.is_empty() || self.replay.is_some();
        let follows_a_change =
            key.is_some() || detail.is_some() || reads_others || self.ledger.is_retrying(sequence);
        let after_generation = if follows_a_change { cx.barrier } else { 0 };
        self.ready.add(sequence, Ready { key, after_generation });
    }

    /// Moves on the keys that were waiting for a page.
    pub fn unstall(&mut self, cx: &mut Context, page: PageNumber) {
        let Range { start, end } = page_range(page);
        let on_page = (start, KeyHash::MIN)..(end, KeyHash::MIN);
        let keys: Vec<_> = self.stalled.extract_if(on_page, |_| true).collect();
        for (_, key) in keys {
            self.advance(cx, key);
        }
    }

    /// Ends the backoffs that are due, as far as their pages are resident.
    pub fn end_backoffs(&mut self, cx: &mut Context) {
        while let Some(number) = self.ledger.retries.due(cx.now)
            && self.ledger.page(number).is_some()
        {
            let limits = self.ledger.wait_limits();
            let page = self.ledger.change(number, cx.generation);
            let mut due = Vec::new();
            for (offset, detail) in &mut page.details {
                if detail.wait_ends_at(limits).is_some_and(|at| at <= cx.now) {
                    (detail.retry_at, detail.wait) = Default::default();
                    due.push((page_range(number).start + u64::from(*offset), detail.key));
                }
            }
            let next = page.next_retry_at(limits);
            self.ledger.retries.set(number, next);
            for (sequence, key) in due {
                self.wake(cx, sequence, key);
            }
        }
    }
}
