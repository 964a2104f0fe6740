//! Flow control against a simulated receiver, with an endless backlog.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::iter::once;

use super::tests::RULES;
use super::{Failure, Flow, Gate, MILLISECOND, Micros, Rules, SECOND, Setback};

/// Each way.
const NETWORK: Micros = MILLISECOND;
const STEP: Micros = 30 * SECOND;
const SERVICE: Micros = 50 * MILLISECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Overload {
    Refuses,
    Queues,
}

#[derive(Clone, Copy)]
struct Phase {
    capacity: u32,
    /// The mean time that a request takes, once it is served.
    service: Micros,
    length: Micros,
}

fn phase(capacity: u32) -> Phase {
    Phase { capacity, service: SERVICE, length: STEP }
}

#[derive(Debug, Default, Clone, Copy)]
struct Score {
    acks: u32,
    refusals: u32,
    /// Over the second half, when the limit should have settled.
    highest_limit: u32,
    late_acks: u32,
    late_latency: Micros,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrives,
    Served,
    Acked,
    Refused,
    GateOpens,
}

struct World {
    overload: Overload,
    /// The standard deviation of the logarithm of service times.
    noise: f64,
    random: fastrand::Rng,
    flow: Flow<u64>,
    now: Micros,
    /// When each happens, and when its request was sent.
    events: BinaryHeap<Reverse<(Micros, Event, Micros)>>,
    in_flight: u32,
    is_probing: bool,
    serving: u32,
    waiting: VecDeque<Micros>,
}

impl World {
    fn new(overload: Overload, noise: f64, seed: u64, rules: Rules) -> Self {
        Self {
            overload,
            noise,
            random: fastrand::Rng::with_seed(seed),
            flow: Flow::new(rules),
            now: 0,
            events: BinaryHeap::new(),
            in_flight: 0,
            is_probing: false,
            serving: 0,
            waiting: VecDeque::new(),
        }
    }

    fn schedule(&mut self, after: Micros, event: Event, sent_at: Micros) {
        self.events.push(Reverse((self.now + after, event, sent_at)));
    }

    fn send(&mut self) {
        let gate = self.flow.gate(self.now);
        let limit = match gate {
            Gate::Open | Gate::Wary => self.flow.limit(),
            Gate::Probe => 1,
            Gate::ShutUntil(at) if self.in_flight == 0 => {
                return self.schedule(at - self.now, Event::GateOpens, 0);
            }
            Gate::ShutUntil(_) => 0,
        };
        while self.in_flight < limit {
            (self.in_flight, self.is_probing) = (self.in_flight + 1, gate == Gate::Probe);
            self.flow.sent(self.in_flight);
            self.schedule(NETWORK, Event::Arrives, self.now);
        }
    }

    fn serve(&mut self, phase: Phase) {
        while self.serving < phase.capacity
            && let Some(sent_at) = self.waiting.pop_front()
        {
            let normal = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt()
                * (std::f64::consts::TAU * self.random.f64()).cos();
            let factor = (self.noise * normal - self.noise.powi(2) / 2.0).exp();
            self.serving += 1;
            self.schedule((phase.service as f64 * factor) as Micros, Event::Served, sent_at);
        }
    }

    fn run(&mut self, phase: Phase) -> Score {
        let (end, mut score) = (self.now + phase.length, Score::default());
        while self.now < end {
            self.send();
            self.serve(phase);
            let Reverse((at, event, sent_at)) = self.events.pop().expect("the flow has stalled");
            self.now = at;
            let is_late = at + phase.length / 2 >= end;
            score.highest_limit =
                if is_late { score.highest_limit.max(self.flow.limit()) } else { 0 };
            let is_full = self.overload == Overload::Refuses && self.serving >= phase.capacity;
            match event {
                Event::Arrives if is_full => self.schedule(NETWORK, Event::Refused, sent_at),
                Event::Arrives => self.waiting.push_back(sent_at),
                Event::Served => {
                    self.serving -= 1;
                    self.schedule(NETWORK, Event::Acked, sent_at);
                }
                Event::Acked => {
                    self.in_flight -= 1;
                    self.flow.succeeded(std::iter::empty(), at - sent_at, self.is_probing);
                    score.acks += 1;
                    score.late_acks += u32::from(is_late);
                    score.late_latency += if is_late { at - sent_at } else { 0 };
                }
                Event::Refused => {
                    self.refused();
                    score.refusals += 1;
                }
                Event::GateOpens => {}
            }
        }
        score
    }

    fn refused(&mut self) {
        self.in_flight -= 1;
        let (is_probe, in_flight) = (self.is_probing, self.in_flight);
        let setback =
            Setback { failure: Failure::Throttled, retry_after: None, is_probe, in_flight };
        self.flow.failed(self.now, setback, once((self.random.u64(..), 1)));
    }
}

/// The acks of the best fixed limit, tried on the phase alone.
fn best_fixed(overload: Overload, noise: f64, phase: Phase) -> f64 {
    let acks = |most| {
        let rules = Rules { most, adaptive: false, breaker: false, ..RULES };
        World::new(overload, noise, 0, rules).run(phase).acks
    };
    let full = phase.capacity;
    let best = f64::from(acks(full).max(acks(full + full / 8 + 1)));
    let possible = f64::from(full) * phase.length as f64 / phase.service as f64;
    assert!(best > 0.95 * possible, "another fixed limit might do much better");
    best
}

#[derive(Clone, Copy)]
struct Bounds {
    /// Of the best fixed limit's throughput.
    least_share: f64,
    /// As a multiple of the latency with no queue.
    most_latency: f64,
}

const USUAL: Bounds = Bounds { least_share: 0.85, most_latency: 2.0 };

/// Runs some phases in turn with several seeds, and checks and prints the worst figures of each.
fn check(overload: Overload, noise: f64, phases: &[Phase], bounds: Bounds) {
    let run = |seed| {
        let mut world = World::new(overload, noise, seed, RULES);
        phases.iter().map(|phase| world.run(*phase)).collect::<Vec<_>>()
    };
    let runs: Vec<_> = (1..=5).map(run).collect();
    let mut failed = false;
    for (index, phase) in phases.iter().enumerate() {
        let worst = |figure: fn(&Score) -> f64| {
            runs.iter().map(|run| figure(&run[index])).fold(f64::MIN, f64::max)
        };
        let share = -worst(|it| -f64::from(it.acks)) / best_fixed(overload, noise, *phase);
        let refused = worst(|it| f64::from(it.refusals) / f64::from(it.acks + it.refusals));
        let limit = worst(|it| it.highest_limit.into());
        let latency = worst(|it| it.late_latency as f64 / f64::from(it.late_acks))
            / (phase.service + 2 * NETWORK) as f64;
        println!(
            "| {overload:?} | {noise:.1} | {:>4} ms | {:>3} | {:>3.0}% | {:>4.1}% | {limit:>3} | {latency:.2} |",
            phase.service / MILLISECOND,
            phase.capacity,
            100.0 * share,
            100.0 * refused,
        );
        failed |= share < bounds.least_share || refused > 0.08 || latency > bounds.most_latency;
    }
    assert!(!failed, "a figure above is out of bounds");
}

fn print_heading() {
    println!(
        "| Overload | Noise | Service | Capacity | Of best fixed | Refused | Limit | Latency |"
    );
}

#[test]
fn the_limit_follows_capacity_as_it_steps() {
    print_heading();
    for overload in [Overload::Refuses, Overload::Queues] {
        for noise in [0.1, 0.5] {
            check(overload, noise, &[8, 64, 4].map(phase), USUAL);
        }
    }
}

/// One request in twenty takes almost four times the median, so the search needs longer.
#[test]
fn very_noisy_latencies_slow_the_search_and_do_not_defeat_it() {
    print_heading();
    let bounds = Bounds { least_share: 0.75, most_latency: 5.0 };
    check(Overload::Queues, 0.8, &[8, 64, 4].map(phase), bounds);
}

#[test]
fn a_receiver_that_becomes_slower_for_good_keeps_its_limit() {
    print_heading();
    let slower = Phase { service: 5 * SERVICE, length: 2 * STEP, ..phase(32) };
    check(Overload::Queues, 0.1, &[phase(32), slower], USUAL);
}

#[test]
fn a_receiver_of_one_or_two_at_a_time_is_kept_busy() {
    print_heading();
    for overload in [Overload::Refuses, Overload::Queues] {
        check(overload, 0.1, &[1, 2].map(phase), Bounds { least_share: 0.8, ..USUAL });
    }
}

#[test]
fn a_roomy_receiver_is_filled_within_twenty_round_trips() {
    let mut world = World::new(Overload::Queues, 0.1, 1, RULES);
    world.run(Phase { length: 20 * SERVICE, ..phase(2000) });
    assert_eq!(world.flow.limit(), RULES.most);
}
