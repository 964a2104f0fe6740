//! What the contract says of the model's facts. Every answer is worked out afresh.

use std::collections::BTreeMap;

use super::model::{Cause, Lease, Model, Outcome, Subscription};
use crate::delivery::{Grant, KeyHash, LaneId, Millis, Sequence, State};

/// How long after its last review the machine may leave a delay or a `ttl` that has ended.
const DELAY_SLACK: Millis = 20;
const EXPIRY_SLACK: Millis = 250;

impl Model {
    pub fn lanes(&self) -> Vec<LaneId> {
        self.subscriptions.iter().map(|it| it.spec.id).collect()
    }

    pub fn find(&self, lane: LaneId) -> Option<&Subscription> {
        self.subscriptions.iter().find(|it| it.spec.id == lane)
    }

    pub fn subscription(&self, lane: LaneId) -> &Subscription {
        self.find(lane).unwrap()
    }

    pub fn key(&self, at: Sequence) -> Option<KeyHash> {
        self.messages[at as usize].meta.key
    }

    /// `None` if it is not routed, or there is no such lane.
    pub fn outcome(&self, lane: LaneId, at: Sequence) -> Option<Outcome> {
        Some(self.find(lane)?.entries.get(at as usize)?.outcome)
    }

    /// The messages with a wanted outcome, in order.
    pub fn having(&self, lane: LaneId, wanted: fn(Outcome) -> bool) -> Vec<Sequence> {
        let entries = (0..).zip(&self.subscription(lane).entries);
        entries.filter(|(_, entry)| wanted(entry.outcome)).map(|(at, _)| at).collect()
    }

    pub fn live(&self, lane: LaneId) -> Vec<Sequence> {
        self.having(lane, |outcome| !matches!(outcome, Outcome::Final(_)))
    }

    pub fn backlog(&self, lane: LaneId) -> Vec<Sequence> {
        self.having(lane, |outcome| outcome == Outcome::Unsettled)
    }

    pub fn dead_letters(&self, lane: LaneId) -> Vec<Sequence> {
        self.having(lane, |outcome| matches!(outcome, Outcome::Dead(_) | Outcome::Retrying))
    }

    pub fn checkpoint(&self, lane: LaneId) -> Sequence {
        let routed = self.subscription(lane).entries.len() as u64;
        self.backlog(lane).first().copied().unwrap_or(routed)
    }

    pub fn is_leased(&self, lane: LaneId, at: Sequence) -> bool {
        self.subscription(lane).leases.iter().any(|lease| lease.sequence == at)
    }

    pub fn open_lease(&self, lane: LaneId, at: Sequence, token: u64) -> Option<Lease> {
        self.find(lane)?.leases.iter().find(|it| (it.sequence, it.token) == (at, token)).copied()
    }

    pub fn first_overdue_lease(&self) -> Option<(LaneId, Lease)> {
        self.subscriptions.iter().find_map(|subscription| {
            let overdue = subscription.leases.iter().filter(|lease| lease.until < self.now);
            Some((subscription.spec.id, *overdue.min_by_key(|lease| lease.sequence)?))
        })
    }

    /// The prerequisites whose edges were there when the message was published.
    pub fn prerequisites(&self, lane: LaneId, at: Sequence) -> impl Iterator<Item = LaneId> {
        let revision = self.messages[at as usize].revision;
        let edges = self.subscription(lane).spec.prerequisites.iter();
        edges.filter(move |edge| edge.since <= revision).map(|edge| edge.lane)
    }

    pub fn is_acked(&self, lane: LaneId, at: Sequence) -> bool {
        self.find(lane).and_then(|it| it.entries.get(at as usize)).is_some_and(|it| it.acked)
    }

    pub fn has_every_ack(&self, lane: LaneId, at: Sequence) -> bool {
        self.prerequisites(lane, at).all(|prerequisite| self.is_acked(prerequisite, at))
    }

    /// Whether a prerequisite did not match it, skipped it, let it expire or dropped it.
    pub fn is_refused_upstream(&self, lane: LaneId, at: Sequence) -> bool {
        self.prerequisites(lane, at).any(|prerequisite| match self.outcome(prerequisite, at) {
            Some(Outcome::Final(_) | Outcome::Dead(Cause::Expiry | Cause::Replay)) => {
                !self.is_acked(prerequisite, at)
            }
            Some(_) => false,
            None => self.find(prerequisite).is_none(),
        })
    }

    /// Whether a prerequisite, or one of theirs, has it as a dead letter.
    fn is_dead_upstream(&self, lane: LaneId, at: Sequence) -> bool {
        self.prerequisites(lane, at).any(|prerequisite| match self.outcome(prerequisite, at) {
            Some(Outcome::Dead(_) | Outcome::Retrying) => !self.is_acked(prerequisite, at),
            Some(Outcome::Unsettled) => self.is_dead_upstream(prerequisite, at),
            _ => false,
        })
    }

    /// Whether its `ttl` or the subscription's `max_age` has run out.
    pub fn is_expired(&self, lane: LaneId, at: Sequence) -> bool {
        let meta = self.messages[at as usize].meta;
        let age = self.now.saturating_sub(meta.stamped_at.max(meta.not_before));
        meta.expires_at.is_some_and(|end| end.get() <= self.now)
            || self.subscription(lane).spec.policy.max_age.is_some_and(|most| age > most)
    }

    /// Whether it should expire when it is next looked at.
    pub fn has_run_out(&self, lane: LaneId, at: Sequence) -> bool {
        self.is_expired(lane, at)
            && self.outcome(lane, at) == Some(Outcome::Unsettled)
            && !self.is_leased(lane, at)
            && !self.is_replay(lane)
    }

    pub fn is_late_to_expire(&self, lane: LaneId, at: Sequence) -> bool {
        self.has_run_out(lane, at) && self.reviewed_at + EXPIRY_SLACK <= self.now
    }

    /// Whether its delay has ended so lately that the machine need not have noticed.
    pub fn may_still_be_delayed(&self, at: Sequence) -> bool {
        self.messages[at as usize].meta.not_before > 0 && self.now < self.reviewed_at + DELAY_SLACK
    }

    pub fn state(&self, lane: LaneId, at: Sequence) -> Option<State> {
        let hold_key = self.find(lane)?.spec.policy.hold_key;
        Some(match self.outcome(lane, at)? {
            Outcome::Final(state) => state,
            Outcome::Dead(Cause::Expiry) => State::Expired,
            Outcome::Dead(Cause::Overflow) => State::Overflowed,
            Outcome::Dead(Cause::Replay) => State::DeadReplayed,
            Outcome::Dead(Cause::Failure) if hold_key => State::Dead,
            Outcome::Dead(Cause::Failure) => State::DeadAside,
            Outcome::Unsettled if self.is_replay(lane) => State::Open,
            Outcome::Retrying if self.has_every_ack(lane, at) => State::Retrying,
            Outcome::Retrying => State::RetryWaiting,
            Outcome::Unsettled if self.is_dead_upstream(lane, at) && hold_key => State::Held,
            Outcome::Unsettled if self.is_dead_upstream(lane, at) => State::HeldAside,
            Outcome::Unsettled if !self.has_every_ack(lane, at) => State::Waiting,
            _ if self.messages[at as usize].meta.not_before > self.now => State::Delayed,
            Outcome::Unsettled => State::Open,
        })
    }

    /// Whether later messages of its key must wait for it.
    pub fn is_in_line(&self, lane: LaneId, at: Sequence) -> bool {
        use State::{Dead, Held, Open, Overflowed, RetryWaiting, Retrying, Waiting};
        matches!(
            self.state(lane, at),
            Some(Open | Waiting | Held | Dead | Overflowed | Retrying | RetryWaiting)
        )
    }

    /// As [`Self::is_in_line`], with the benefit of the doubt just after a change of settings.
    pub fn is_surely_in_line(&self, lane: LaneId, at: Sequence) -> bool {
        self.is_in_line(lane, at)
            && (!self.subscription(lane).in_transition
                || matches!(
                    self.outcome(lane, at),
                    Some(Outcome::Retrying | Outcome::Dead(Cause::Overflow))
                ))
    }

    /// The message that stands first in each key's line.
    pub fn fronts(&self, lane: LaneId) -> BTreeMap<KeyHash, Sequence> {
        let in_line = self.live(lane).into_iter().rev().filter(|at| self.is_in_line(lane, *at));
        let mut fronts = BTreeMap::new();
        fronts.extend(in_line.filter_map(|at| Some((self.key(at)?, at))));
        fronts
    }

    pub fn earlier_of_key(&self, at: Sequence) -> impl Iterator<Item = Sequence> {
        let key = self.key(at);
        (0..at).filter(move |earlier| key.is_some() && self.key(*earlier) == key)
    }

    pub fn leases_of_key(&self, lane: LaneId, at: Sequence) -> impl Iterator<Item = &Lease> {
        let (key, leases) = (self.key(at), self.subscription(lane).leases.iter());
        leases.filter(move |lease| key.is_some() && self.key(lease.sequence) == key)
    }

    /// Whether nothing but its key could keep it from a worker.
    fn is_due(&self, lane: LaneId, at: Sequence) -> bool {
        matches!(self.state(lane, at), Some(State::Open | State::Retrying))
            && self.subscription(lane).entries[at as usize].retry_at <= self.now
            && !self.is_leased(lane, at)
    }

    /// The messages that could begin a run.
    pub fn deliverable(&self, lane: LaneId) -> Vec<Sequence> {
        let (fronts, mut messages) = (self.fronts(lane), self.live(lane));
        messages.retain(|&at| {
            self.key(at).is_none_or(|key| fronts.get(&key) == Some(&at))
                && self.is_due(lane, at)
                && self.leases_of_key(lane, at).next().is_none()
        });
        messages
    }

    /// How many messages wait for a prerequisite's dead letter, and how many only for their key's.
    pub fn held(&self, lane: LaneId) -> (u64, u64) {
        let (fronts, mut upstream, mut by_key) = (self.fronts(lane), 0, 0);
        for at in self.live(lane) {
            match self.state(lane, at) {
                Some(State::Held | State::HeldAside) => upstream += 1,
                Some(State::Open | State::Retrying) => {
                    let front = self.key(at).map(|key| fronts[&key]);
                    by_key += u64::from(front.is_some_and(|front| self.stops_key(lane, front)));
                }
                _ => {}
            }
        }
        (upstream, by_key)
    }

    /// Whether a key, given its first message, can move only once a dead letter is dealt with.
    pub fn stops_key(&self, lane: LaneId, front: Sequence) -> bool {
        matches!(self.state(lane, front), Some(State::Dead | State::Held | State::Overflowed))
            && self.leases_of_key(lane, front).next().is_none()
    }

    pub fn check_grant(&self, lane: LaneId, grant: &Grant, run: u64) {
        let (at, subscription) = (grant.sequence, self.subscription(lane));
        assert!(self.has_every_ack(lane, at), "{lane}/{at} ran before its prerequisites");
        assert!(self.is_due(lane, at), "{lane}/{at} is not due: {:?}", self.state(lane, at));
        let entry = subscription.entries[at as usize];
        assert_eq!(grant.attempt, entry.attempts + 1, "the attempt of {lane}/{at}");
        assert_eq!(grant.from_dead_letter, entry.outcome == Outcome::Retrying);

        assert!(!self.is_with_a_sibling(lane, at), "the key of {lane}/{at} is leased by two lanes");

        let before: Vec<_> = self.leases_of_key(lane, at).collect();
        assert!(before.iter().all(|it| it.run == run), "the key of {lane}/{at} has two workers");
        assert!(before.iter().all(|it| it.sequence < at), "the run of {lane}/{at} is out of order");
        assert!(before.len() < subscription.spec.policy.max_per_key as usize, "a run is too long");
        for earlier in self.earlier_of_key(at) {
            let overtaken = self.is_surely_in_line(lane, earlier) && !self.is_leased(lane, earlier);
            assert!(!overtaken, "{lane}/{at} overtook {earlier}: {:?}", self.state(lane, earlier));
        }
    }
}
