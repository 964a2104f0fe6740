//! A fake of the task that owns a partition. It tells the model all that it tells the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::model::Model;
use super::store::{FragileMap, Log, Progress, Settings};
use super::workers::Workers;
use crate::delivery::{
    Action, Changes, Cursor, Exchange, LaneId, LaneOrigin, LaneSpec, LaneStatus, Millis, Need,
    PageNumber, Partition, Sequence, page_of,
};

/// A machine that is still busy after this many turns never comes to rest.
const MOST_TURNS: usize = 20_000;

/// Changes on their way to the store, and how things stood when they were taken.
struct Write {
    changes: Changes,
    model: Model,
    live_pages: BTreeSet<PageNumber>,
}

pub struct Driver {
    pub verbose: bool,
    pub now: Millis,
    pub machine: Partition,
    pub model: Model,
    pub workers: Workers,
    pub log: Log,
    pub settings: Settings,
    /// Whether the next spill map that is used will break.
    pub is_trap_armed: bool,
    pub durable_generation: u64,
    /// The model as of the last stored changes.
    pub durable: Model,
    /// For each lane, the most messages that it has had ready or leased.
    pub busiest: BTreeMap<LaneId, usize>,
    /// A message that was published with the machine at rest, and so with exact counts.
    pub published_at_rest: Option<Sequence>,
    /// What the machine last reported of each lane that is awake.
    pub reported: BTreeMap<LaneId, LaneStatus>,
    durable_live_pages: BTreeSet<PageNumber>,
    progress: BTreeMap<LaneId, Progress>,
    stored_cursor: Option<Cursor>,
    write: Option<Write>,
    /// Needs that were polled, and are not served yet.
    reads: Vec<Need>,
    spill_maps: BTreeMap<LaneId, FragileMap>,
    /// One that has begun, and has yet to be run.
    exchange: Option<(LaneId, Exchange)>,
}

impl Driver {
    pub fn new(seed: u64, verbose: bool) -> Self {
        Self {
            verbose,
            now: 1000,
            machine: Partition::new(0, Cursor::default(), None, seed),
            model: Model::default(),
            workers: Workers::default(),
            log: Log::default(),
            settings: Settings::default(),
            is_trap_armed: false,
            durable_generation: 0,
            durable: Model::default(),
            busiest: BTreeMap::new(),
            published_at_rest: None,
            reported: BTreeMap::new(),
            durable_live_pages: BTreeSet::new(),
            progress: BTreeMap::new(),
            stored_cursor: None,
            write: None,
            reads: Vec::new(),
            spill_maps: BTreeMap::new(),
            exchange: None,
        }
    }

    /// Tells the time, as must be done before each call.
    pub fn tick(&mut self) {
        self.machine.advance_to(self.now);
        let mut jitter = |lane, at| self.machine.explain(lane, at, None, 0)?.retry_at;
        self.model.advance_to(self.now, &mut jitter);
        self.check_key_memory();
        self.check_report();
    }

    /// Passes on the settings, which have changed and are durable.
    pub fn apply_settings(&mut self) {
        self.tick();
        self.settings.revision += 1;
        let Settings { specs, interests, revision, .. } = &self.settings;
        trace!(self, "revision {revision}: {specs:?}");
        let mut origins = BTreeMap::new();
        for spec in specs.iter().filter(|spec| !self.progress.contains_key(&spec.id)) {
            let interest = interests[&spec.id];
            if spec.replay.is_some() || interest.history_revision.is_some() {
                origins.insert(spec.id, LaneOrigin::at(interest.from));
            }
        }
        self.progress.retain(|lane, _| specs.iter().any(|spec| spec.id == *lane));
        specs.iter().for_each(|spec| _ = self.progress.entry(spec.id).or_default());
        self.model.configure(specs, |lane| interests[&lane].from);
        self.set_lanes(origins);
        self.end_replays();
    }

    pub fn delete_topic(&mut self) {
        trace!(self, "abandon");
        self.tick();
        self.settings.topic_deleted = true;
        self.machine.abandon();
        self.model.abandon();
        self.free_to(self.log.head());
        // The model cannot tell in which order an operator's actions would meet the reviews.
        self.rest();
    }

    pub fn act(&mut self, lane: LaneId, at: Sequence, action: Action) {
        self.tick();
        self.load(lane, page_of(at));
        let done = self.machine.act(lane, at, &self.log.index(at..at + 1)[0], action);
        trace!(self, "{action:?} {lane}/{at}: {done}");
        assert_eq!(done, self.model.act(lane, at, action), "{action:?} of {lane}/{at}");
        if done && action != Action::Retry {
            self.confirm_when_durable(lane, at);
        }
    }

    pub fn load(&mut self, lane: LaneId, page: PageNumber) {
        self.wake(lane);
        if !self.machine.has_page(lane, page) {
            let lacking = Vec::from_iter(self.machine.lacking(lane, page));
            let stored = |lane| self.progress[&lane].page(page).filter(|_| lacking.contains(&lane));
            self.machine.install_page(lane, page, stored).unwrap();
            if lacking == self.family_of(lane) {
                self.check_resident_pages(lane);
            }
        }
    }

    pub fn family_of(&self, lane: LaneId) -> Vec<LaneId> {
        let Partition { lanes, families, .. } = &self.machine;
        let family = self.machine.lane(lane).map_or(&[][..], |lane| &families[&lane.family]);
        family.iter().map(|index| lanes[*index].id).collect()
    }

    /// Runs the exchange that has begun, if one has.
    pub fn end_exchange(&mut self) {
        let Some((lane, exchange)) = self.exchange.take() else { return };
        self.tick();
        if exchange.needs_new_map {
            self.spill_maps.remove(&lane);
        }
        let map = self.spill_maps.entry(lane).or_default();
        if std::mem::take(&mut self.is_trap_armed) {
            map.break_down();
        }
        let is_sound = self.machine.end_exchange(exchange.run(map));
        trace!(self, "the exchange of {lane} has ended: {is_sound}");
        self.spill_maps.retain(|lane, _| self.machine.has_spill_map(*lane));
    }

    /// Makes at most so many dead letters of an overdue page's expired messages.
    pub fn expire(&mut self, allowed: usize) {
        self.tick();
        if let Some((lane, range)) = self.machine.next_overdue() {
            trace!(self, "expire {allowed} of {lane}/{range:?}");
            self.review(lane, range, allowed);
        }
    }

    fn review(&mut self, lane: LaneId, range: Range<Sequence>, allowed: usize) {
        self.load(lane, page_of(range.start));
        let made = self.machine.review(lane, range.start, &self.log.index(range.clone()), allowed);
        assert_eq!(made, self.model.review(&self.family_of(lane), range, allowed));
    }

    /// Starts a read, if one is needed.
    pub fn poll(&mut self) {
        if self.reads.len() < 2 && self.machine.has_need() {
            self.tick();
            let need = self.machine.poll_need();
            trace!(self, "poll {need:?}");
            self.reads.extend(need);
        }
    }

    /// Finishes a read. Of a range to route, it gives at most this many batches.
    pub fn serve(&mut self, most_batches: usize) {
        let Some(need) = self.reads.pop() else { return };
        trace!(self, "serve {need:?}");
        self.tick();
        match need {
            Need::Page(lane, page) => self.load(lane, page),
            Need::Dispatch(range) => self.dispatch(range, most_batches),
            Need::Route(range) => self.route_those_behind(range, most_batches),
            Need::Admit(lane, range) => {
                self.load(lane, page_of(range.start));
                self.machine.admit(lane, range.start, &self.log.index(range));
            }
            Need::Review(lane, range) => self.review(lane, range, 0),
            Need::Exchange(lane) => {
                self.end_exchange();
                self.exchange = self.machine.begin_exchange(lane).map(|exchange| (lane, exchange));
            }
        }
    }

    /// Starts a write, if there is something to store and none is under way.
    pub fn start_write(&mut self) {
        if self.write.is_some() || !self.machine.has_changes() {
            return;
        }
        self.tick();
        let mut changes = self.machine.take_changes();
        trace!(self, "take generation {}", changes.generation);
        self.check_effects(std::mem::take(&mut changes.effects));
        let (model, live_pages) = (self.model.clone(), self.machine.live_pages());
        self.write = Some(Write { changes, model, live_pages });
    }

    /// Makes the write durable, and returns its generation.
    pub fn store(&mut self) -> Option<u64> {
        let Write { changes, model, live_pages } = self.write.take()?;
        trace!(self, "store generation {}", changes.generation);
        self.stored_cursor =
            changes.cursor.map(|it| Cursor::decode(&it).unwrap()).or(self.stored_cursor);
        for lane in changes.lanes {
            if let Some(progress) = self.progress.get_mut(&lane.lane) {
                progress.apply(lane);
            }
        }
        for (lane, progress) in self.progress.iter().filter(|(id, _)| model.find(**id).is_some()) {
            assert_eq!(
                progress.tally,
                model.subscription(*lane).tally,
                "the stored counts of {lane}"
            );
        }
        (self.durable, self.durable_live_pages) = (model, live_pages);
        Some(changes.generation)
    }

    pub fn finish_write(&mut self) {
        let Some(generation) = self.store() else { return };
        self.tick();
        self.machine.confirm(generation);
        self.durable_generation = generation;
        self.answer_workers();
    }

    /// Frees up to `most` messages that every lane has durably settled, and their closed pages.
    pub fn trim(&mut self, most: u64) {
        let checkpoint = |lane| match self.durable.find(lane) {
            Some(_) => self.durable.checkpoint(lane),
            None => self.log.start,
        };
        let end = self.model.lanes().into_iter().map(checkpoint).fold(self.log.head(), u64::min);
        self.free_to(end.clamp(self.log.start, self.log.start + most));
        trace!(self, "trim to {}", self.log.start);
        // A page that has closed only in memory would be live again after a crash.
        let needed = &self.machine.live_pages() | &self.durable_live_pages;
        self.progress.values_mut().for_each(|progress| progress.trim(self.log.start, &needed));
    }

    /// Keeps only the messages that are dead letters, or that a crash would make so again.
    fn free_to(&mut self, start: Sequence) {
        let writing = self.write.as_ref().map(|write| &write.model);
        let models = [&self.model, &self.durable].into_iter().chain(writing);
        let dead =
            models.flat_map(|it| it.lanes().into_iter().flat_map(|lane| it.dead_letters(lane)));
        (self.log.start, self.log.carried) = (start, dead.collect());
    }

    /// Loses all that is not stored, and starts again.
    pub fn crash(&mut self, seed: u64) {
        trace!(self, "crash");
        let must_survive = self.leases_that_must_survive();
        (self.write, self.durable_generation) = (None, 0);
        self.reads.clear();
        self.exchange = None;
        self.workers.hang_up();
        let (specs, start) = (&self.settings.specs, self.log.start);
        let stored = self.stored_cursor.unwrap_or_default();
        let cursor = Cursor { dispatched: stored.dispatched.max(start), ..stored };
        self.machine = Partition::new(self.log.head(), cursor, self.stored_cursor, seed);
        self.machine.advance_to(self.now);
        if stored.has_cancelled {
            self.machine.restore_cancelled(self.durable.cancelled.iter().copied().collect());
        }
        let origin_of = |spec: &LaneSpec| {
            let is_unread =
                self.settings.interests[&spec.id].history_revision > Some(stored.history_revision);
            let new = (is_unread || spec.replay.is_some()).then(|| LaneOrigin::at(start));
            Some((spec.id, self.progress[&spec.id].origin(start).or(new)?))
        };
        let origins = specs.iter().filter_map(origin_of).collect();

        let recorded = self.recorded_tokens();
        let messages = std::mem::take(&mut self.model.messages);
        self.model = Model { now: self.now, messages, ..self.durable.clone() };
        self.model.configure(specs, |_| start);
        for subscription in &mut self.model.subscriptions {
            subscription.leases.retain(|lease| recorded.contains(&lease.token));
            subscription.permits = 0;
            subscription.pass_over(start);
        }
        self.reported.clear();
        self.set_lanes(origins);
        self.end_replays();
        self.resume_leases(must_survive);
        self.check_confirmations();
        if self.settings.topic_deleted {
            self.delete_topic();
        }
    }

    fn recorded_tokens(&self) -> BTreeSet<u64> {
        let lanes = self
            .durable
            .subscriptions
            .iter()
            .filter_map(|it| Some((it, self.progress.get(&it.spec.id)?)));
        let stored = lanes.flat_map(|(lane, progress)| {
            lane.leases.iter().filter(|lease| progress.has_lease(lease.sequence))
        });
        stored.map(|lease| lease.token).collect()
    }

    /// Catches up, and then compares the machine with the model.
    pub fn rest(&mut self) {
        self.catch_up();
        self.check_at_rest();
    }

    /// Does all that the machine asks for, and no more, while the clock stands still.
    pub fn catch_up(&mut self) {
        for _ in 0..MOST_TURNS {
            self.end_exchange();
            if !self.reads.is_empty() || self.machine.has_need() {
                self.poll();
                self.serve(usize::MAX);
            } else if self.machine.has_overdue() {
                self.expire(7);
            } else if self.write.is_some() || self.machine.must_store() {
                self.start_write();
                self.finish_write();
            } else if self.machine.next_deadline().is_some_and(|at| at <= self.now) {
                self.tick();
            } else {
                trace!(self, "at rest");
                self.expect_old_leases_to_survive();
                self.model.now = self.now;
                self.model.subscriptions.iter_mut().for_each(|it| it.in_transition = false);
                return;
            }
        }
        panic!("the machine never comes to rest: it wants {:?}", self.machine.poll_need());
    }

    /// Lets time pass, and wakes the machine only when it has asked for that.
    pub fn sleep(&mut self, duration: Millis) {
        let until = self.now + duration;
        self.catch_up();
        while self.now < until {
            self.now = self.machine.next_deadline().map_or(until, |at| at.min(until));
            self.catch_up();
        }
        self.check_at_rest();
    }
}
