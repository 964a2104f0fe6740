//! Flow control with a backlog of good and bad messages, and a receiver that has outages.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::iter::once;
use std::ops::Range;

use super::tests::RULES;
use super::{Charge, Failure, Flow, Gate, MILLISECOND, Micros, Pick, Rules, SECOND, Setback};

const LATENCY: Micros = 20 * MILLISECOND;
const TIMEOUT: Micros = SECOND;
const HOUR: Micros = 3600 * SECOND;
/// Every kind of reply that can depend on the message.
const STATUSES: [u16; 14] =
    [301, 400, 401, 404, 409, 413, 415, 422, 429, 500, 502, 503, 504, NO_REPLY];
const NO_REPLY: u16 = 0;
const NO_CONNECTION: u16 = 1;
const OK: u16 = 200;
const QUICK: Rules =
    Rules { initial_backoff: 10 * MILLISECOND, max_backoff: 50 * MILLISECOND, ..RULES };

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Replied { message: usize, status: u16, is_probe: bool },
    WaitEnds(usize),
}

struct World {
    rules: Rules,
    flow: Flow<usize>,
    random: fastrand::Rng,
    now: Micros,
    events: BinaryHeap<Reverse<(Micros, Event)>>,
    /// For each message, the status that it gets and how many attempts it has spent.
    messages: Vec<(u16, u32)>,
    ready: BTreeSet<usize>,
    untried: BTreeSet<usize>,
    outage: (Range<Micros>, u16),
    in_flight: u32,
    is_probing: bool,
    has_news: bool,
    probes: u32,
    good_left: usize,
    dead: Vec<usize>,
}

impl World {
    fn new(rules: Rules, seed: u64) -> Self {
        Self {
            rules,
            flow: Flow::new(rules),
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            events: BinaryHeap::new(),
            messages: Vec::new(),
            ready: BTreeSet::new(),
            untried: BTreeSet::new(),
            outage: (0..0, OK),
            in_flight: 0,
            is_probing: false,
            has_news: false,
            probes: 0,
            good_left: 0,
            dead: Vec::new(),
        }
    }

    fn publish(&mut self, status: u16, count: usize) {
        self.ready.extend(self.messages.len()..self.messages.len() + count);
        self.untried.extend(self.messages.len()..self.messages.len() + count);
        self.messages.extend(std::iter::repeat_n((status, 0), count));
        self.has_news = true;
        self.good_left += if status == OK { count } else { 0 };
    }

    /// Runs of up to 60 bad messages, with a few good ones after each, and bad ones last.
    fn publish_bursts(&mut self, statuses: &[u16], count: usize) {
        for burst in 0..=count {
            let (status, bad) = (*self.random.choice(statuses).unwrap(), self.random.usize(1..=60));
            self.publish(status, bad);
            let good = if burst < count { self.random.usize(1..=20) } else { 0 };
            self.publish(OK, good);
        }
    }

    fn choose(&mut self, gate: Gate) -> Option<usize> {
        let first = *self.ready.first()?;
        if gate == Gate::Open {
            return Some(first);
        }
        let pick = self.flow.pick(self.has_news);
        self.has_news &= pick != Pick::Newest;
        match pick {
            Pick::LeastTried => {
                self.ready.iter().take(1000).min_by_key(|it| self.flow.last_tried(it))
            }
            Pick::Newest => self.ready.last(),
            Pick::Random => {
                let choices = if self.untried.is_empty() { &self.ready } else { &self.untried };
                choices.iter().nth(self.random.usize(..choices.len()))
            }
        }
        .copied()
    }

    /// Returns when the gate opens, if it is shut.
    fn send(&mut self) -> Option<Micros> {
        loop {
            let gate = self.flow.gate(self.now);
            match gate {
                Gate::ShutUntil(at) => return Some(at),
                Gate::Probe if self.is_probing => return None,
                Gate::Open | Gate::Wary if self.in_flight >= self.flow.limit() => return None,
                _ => {}
            }
            let message = self.choose(gate)?;
            self.ready.remove(&message);
            self.untried.remove(&message);
            let is_probe = gate == Gate::Probe;
            self.is_probing |= is_probe;
            self.probes += u32::from(is_probe);
            self.in_flight += 1;
            self.flow.sent(self.in_flight);
            // A gateway goes on refusing what is too large.
            let own = self.messages[message].0;
            let is_down = self.outage.0.contains(&self.now) && own != 413;
            let status = if is_down { self.outage.1 } else { own };
            let at = self.now + if status == NO_REPLY { TIMEOUT } else { LATENCY };
            self.events.push(Reverse((at, Event::Replied { message, status, is_probe })));
        }
    }

    fn take_reply(&mut self, message: usize, status: u16, is_probe: bool) {
        self.in_flight -= 1;
        self.is_probing &= !is_probe;
        let failure = match status {
            OK => {
                self.good_left -= 1;
                return self.flow.succeeded(once(message), LATENCY, is_probe);
            }
            NO_REPLY => Failure::TimedOut,
            NO_CONNECTION => Failure::Unreachable,
            status => Failure::of_status(status),
        };
        let setback = Setback { failure, retry_after: None, is_probe, in_flight: self.in_flight };
        let spent = &mut self.messages[message].1;
        let wait = match self.flow.failed(self.now, setback, once((message, *spent + 1)))[0] {
            Charge::Free(wait) => wait,
            Charge::Attempt if *spent + 1 == self.rules.max_attempts => {
                return self.dead.push(message);
            }
            Charge::Attempt => {
                *spent += 1;
                super::doubled(self.rules.initial_backoff, *spent, self.rules.max_backoff)
            }
        };
        self.events.push(Reverse((self.now + wait, Event::WaitEnds(message))));
    }

    /// Returns whether it was done within a time.
    fn run_until(&mut self, patience: Micros, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + patience;
        while !is_done(self) && self.now < end {
            let opens_at = self.send().unwrap_or(end).min(end);
            if self.events.peek().is_none_or(|Reverse((at, _))| *at > opens_at) {
                self.now = opens_at;
                continue;
            }
            let Reverse((at, event)) = self.events.pop().unwrap();
            self.now = at;
            match event {
                Event::Replied { message, status, is_probe } => {
                    self.take_reply(message, status, is_probe)
                }
                Event::WaitEnds(message) => _ = self.ready.insert(message),
            }
        }
        is_done(self)
    }

    fn deliver_good(&mut self, patience: Micros) -> bool {
        self.run_until(patience, |world| world.good_left == 0)
    }
}

#[test]
fn a_good_message_after_any_number_of_bad_ones_is_sent_within_three_probes() {
    for status in STATUSES {
        for (seed, (bad, head_start)) in (0..).zip([(15, 0), (1100, 2), (1100, 40), (12_000, 100)])
        {
            let mut world = World::new(RULES, seed);
            world.publish(status, bad);
            world.run_until(head_start * SECOND, |_| false);
            let probes = world.probes;
            world.publish(OK, 1);
            assert!(world.deliver_good(95 * SECOND), "{status} after {bad}");
            assert!(world.probes - probes <= 3, "{status} after {bad}");
        }
    }
}

#[test]
fn retries_that_cost_nothing_cannot_take_every_place() {
    for status in [429, 503] {
        let mut world = World::new(QUICK, 1);
        // With successes between them, they never open the breaker.
        for _ in 0..200 {
            world.publish(status, 2);
            world.publish(OK, 1);
            assert!(world.deliver_good(60 * SECOND), "{status}");
        }
    }
}

#[test]
fn bursts_of_bad_messages_drain_in_time_proportional_to_their_size() {
    // A bad message that hangs takes a whole timeout for each of its attempts.
    let limits = [(422, 0.01), (500, 0.5), (503, 1.0), (429, 2.0), (NO_REPLY, 10.0)];
    let each_alone =
        limits.iter().map(|(status, seconds)| (std::slice::from_ref(status), *seconds));
    for (statuses, seconds_each) in each_alone.chain([(&STATUSES[..], 3.0)]) {
        for (seed, bursts) in [(1, 5), (2, 10), (3, 50)] {
            let mut world = World::new(RULES, seed);
            world.publish_bursts(statuses, bursts);
            assert!(world.deliver_good(1000 * HOUR), "{statuses:?} starve good messages");
            // Until the first few good messages are found, probes are half a minute apart.
            let seconds = world.now.saturating_sub(HOUR / 3) as f64 / SECOND as f64;
            let allowed = seconds_each * world.messages.len() as f64;
            assert!(
                seconds < allowed,
                "{statuses:?}, {bursts} bursts: {seconds} against {allowed}"
            );
        }
    }
}

#[test]
fn an_outage_makes_no_dead_letter_of_a_good_message() {
    for outage in [NO_CONNECTION, NO_REPLY, 301, 401, 404, 429, 500, 502, 503, 504] {
        for seed in 0..6 {
            let mut world = World::new(Rules { max_attempts: 4, ..RULES }, seed);
            // Bad messages first make the breaker patient.
            world.publish_bursts(&[422, 500], 3 * (seed as usize % 3));
            assert!(world.deliver_good(10 * HOUR));
            world.outage = (world.now..world.now + HOUR, outage);
            world.publish(OK, if seed < 3 { 12 } else { 200 });
            world.publish(413, seed as usize % 2 * 5);
            assert!(world.deliver_good(11 * HOUR), "{outage}, seed {seed}: {:?}", world.dead);
        }
    }
}
