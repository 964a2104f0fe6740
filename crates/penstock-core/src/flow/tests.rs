use std::iter::once;

use super::tries::REMEMBERED;
use super::*;

pub(super) const RULES: Rules = Rules {
    most: 1000,
    adaptive: true,
    breaker: true,
    max_attempts: 8,
    initial_backoff: SECOND,
    max_backoff: 300 * SECOND,
};
const ALL: [Failure; 5] = [
    Failure::Unreachable,
    Failure::Throttled,
    Failure::Unavailable,
    Failure::TimedOut,
    Failure::Other,
];

fn setback(failure: Failure) -> Setback {
    Setback { failure, retry_after: None, is_probe: false, in_flight: 100 }
}

impl Flow<u64> {
    /// Returns whether it cost an attempt.
    fn fail(&mut self, message: u64, failure: Failure) -> bool {
        self.failed(0, setback(failure), once((message, 1))) == [Charge::Attempt]
    }

    fn succeed(&mut self, message: u64) {
        self.succeeded(once(message), MILLISECOND, false);
    }
}

#[test]
fn only_failures_that_may_be_the_messages_fault_cost_an_attempt() {
    let costs = |rules| ALL.map(|failure| Flow::new(rules).fail(0, failure));
    assert_eq!(costs(RULES), [false, false, false, true, true]);
    assert_eq!(costs(Rules { breaker: false, ..RULES }), [true; 5]);
}

#[test]
fn a_503_costs_an_attempt_only_if_another_message_succeeded_since_the_last_try() {
    let mut flow = Flow::new(RULES);
    flow.succeed(1);
    assert!(!flow.fail(0, Failure::Unavailable));
    assert!(!flow.fail(0, Failure::Unavailable));
    flow.succeed(2);
    assert!(flow.fail(0, Failure::Unavailable));
    assert!(!flow.fail(0, Failure::Unavailable));
}

#[test]
fn ten_first_tries_open_the_breaker_unless_a_success_parts_them() {
    let mut flow = Flow::new(RULES);
    (0..9).for_each(|message| _ = flow.fail(message, Failure::Other));
    flow.succeed(100);
    (0..18).for_each(|message| _ = flow.fail(message, Failure::Other));
    assert!(!flow.is_breaker_open(), "nine of those were retries");
    flow.fail(18, Failure::Other);
    assert!(flow.is_breaker_open());
    flow.succeed(101);
    assert_eq!(flow.gate(0), Gate::Open);
}

#[test]
fn probes_are_free_and_back_off_to_the_lesser_cap() {
    for (max_backoff, expected) in [(300, [1, 2, 4, 8, 16, 30, 30]), (5, [1, 2, 4, 5, 5, 5, 5])] {
        let mut flow = Flow::new(Rules { max_backoff: max_backoff * SECOND, ..RULES });
        flow.fail(0, Failure::Unreachable);
        let mut now = 0;
        for (wait, failure) in expected.into_iter().zip(ALL.into_iter().cycle()) {
            assert_eq!(flow.gate(now), Gate::ShutUntil(now + wait * SECOND));
            now += wait * SECOND;
            assert_eq!(flow.gate(now), Gate::Probe);
            let probe = Setback { is_probe: true, ..setback(failure) };
            assert_eq!(flow.failed(now, probe, once((0, 1))), [Charge::Free(0)]);
        }
    }
}

#[test]
fn retry_after_is_capped_and_nothing_ends_it_early() {
    let mut flow = Flow::new(RULES);
    for seconds in [u64::MAX / SECOND, 1] {
        let retry_after = Some(seconds * SECOND);
        flow.failed(SECOND, Setback { retry_after, ..setback(Failure::Other) }, once((0, 1)));
    }
    flow.succeed(1);
    flow.set_rules(Rules { breaker: false, most: 5, ..RULES });
    assert_eq!(flow.gate(3601 * SECOND - 1), Gate::ShutUntil(3601 * SECOND));
    assert_eq!(flow.gate(3601 * SECOND), Gate::Open);
}

#[test]
fn a_failed_batch_is_one_strike_and_takes_no_last_attempt() {
    let mut flow = Flow::new(Rules { max_attempts: 2, ..RULES });
    let batch = (0..50_u32).map(|message| (message.into(), 1 + message % 2));
    let charges = flow.failed(0, setback(Failure::Other), batch);
    assert_eq!(charges[..2], [Charge::Attempt, Charge::Free(0)]);
    assert!(!flow.is_breaker_open());
    (0..9).for_each(|message| _ = flow.fail(message, Failure::Other));
    assert!(flow.is_breaker_open(), "each one's first try alone is a strike");
}

#[test]
fn poison_messages_do_not_shrink_the_limit() {
    for failure in [Failure::Other, Failure::TimedOut, Failure::Unavailable] {
        let mut flow = Flow::new(RULES);
        let before = flow.limit();
        for message in 1..8 {
            flow.fail(0, failure);
            flow.succeed(message);
        }
        // Nothing tells a first timeout or 503 from overload.
        assert_eq!(flow.limit(), before - u32::from(failure != Failure::Other));
    }
}

#[test]
fn untried_messages_go_first_after_a_timeout() {
    let mut flow = Flow::new(RULES);
    flow.fail(0, Failure::TimedOut);
    assert_eq!(flow.gate(0), Gate::Wary);
    flow.succeed(1);
    assert_eq!(flow.gate(0), Gate::Open);
}

#[test]
fn the_limit_does_not_grow_unless_it_is_the_bottleneck() {
    let mut limiter = Limiter::new(1000);
    let before = limiter.limit();
    for _ in 0..10_000 {
        limiter.sent(3);
        limiter.acked(20 * MILLISECOND);
    }
    assert_eq!(limiter.limit(), before);
}

#[test]
fn only_the_latest_failures_are_remembered() {
    let (mut flow, count) = (Flow::new(RULES), 5 * REMEMBERED as u64);
    (0..count).for_each(|message| _ = flow.fail(message, Failure::Other));
    let known = (0..count).rev().take_while(|it| flow.last_tried(it).is_some()).count();
    assert!((REMEMBERED..=2 * REMEMBERED).contains(&known));
}

/// Sends all that the pacer allows for a second, with `capacity` acks at most, and counts it.
fn paced_second(pacer: &mut Pacer, second: u64, capacity: usize) -> usize {
    let (mut sent, mut acked) = (0, 0);
    for tick in 1..=1000 {
        let now = second * SECOND + tick as u64 * MILLISECOND;
        let count = pacer.allowance(now).unwrap_or(0).min(100);
        pacer.sent(now, count);
        sent += count;
        let acks = sent.min(capacity * tick / 1000) - acked;
        pacer.acked(acks);
        acked += acks;
        pacer.set_busy(now, true);
    }
    sent
}

#[test]
fn the_pace_follows_the_ack_rate_with_headroom_and_never_stops() {
    let mut pacer = Pacer::default();
    let mut seconds = 0..;
    let mut settled = |capacity| {
        seconds.by_ref().take(12).map(|it| paced_second(&mut pacer, it, capacity)).last().unwrap()
    };
    assert!((240..=260).contains(&settled(200)));
    assert!((9..=11).contains(&settled(0)));
    assert!((2400..=2600).contains(&settled(2000)));
}

#[test]
fn idle_time_does_not_lower_the_pace() {
    let mut pacer = Pacer::default();
    for hour in 0..10 {
        pacer.set_busy(hour * 3600 * SECOND, true);
        pacer.acked(100);
        pacer.set_busy(hour * 3600 * SECOND + 100 * MILLISECOND, false);
    }
    assert_eq!(pacer.rate(), Some(1250.0));
}

#[test]
fn a_rejection_costs_an_attempt_and_shows_that_the_receiver_is_up() {
    let mut flow = Flow::new(RULES);
    assert!((0..100).all(|message| flow.fail(message, Failure::of_status(422))));
    assert!(!flow.is_breaker_open());
    flow.fail(100, Failure::Unreachable);
    let probe = Setback { is_probe: true, ..setback(Failure::Rejected) };
    assert_eq!(flow.failed(SECOND, probe, once((100, 1))), [Charge::Attempt]);
    assert!(!flow.is_breaker_open());
}

#[test]
fn a_lowered_max_backoff_brings_the_next_probe_forward() {
    let mut flow = Flow::new(Rules { initial_backoff: 20 * SECOND, ..RULES });
    flow.fail(0, Failure::Unreachable);
    assert_eq!(flow.gate(0), Gate::ShutUntil(20 * SECOND));
    flow.set_rules(Rules { max_backoff: SECOND, ..RULES });
    assert_eq!(flow.gate(0), Gate::ShutUntil(SECOND));
}

#[test]
fn the_breaker_is_more_patient_after_bad_messages_and_charges_nothing_for_that() {
    let (mut flow, mut messages) = (Flow::new(RULES), 0..);
    let mut charges_until_open = |flow: &mut Flow<u64>| {
        let fail = || {
            (!flow.is_breaker_open()).then(|| flow.fail(messages.next().unwrap(), Failure::Other))
        };
        let charges = Vec::from_iter(std::iter::from_fn(fail));
        (charges.len(), charges.iter().filter(|is_charged| **is_charged).count())
    };
    for (probe, expected) in [(1000, 10), (1001, 80), (0, 640), (1002, 10)] {
        assert_eq!(charges_until_open(&mut flow), (expected, 10));
        flow.succeeded(once(probe), MILLISECOND, true);
    }
}
