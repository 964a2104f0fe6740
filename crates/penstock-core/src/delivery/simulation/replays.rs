//! Replays: what they select, what their outcomes mean to their subscription, and their life cycle.

use super::driver::Driver;
use super::model::{Cause, ExpectedDelivery, Model, Outcome};
use super::store::Interest;
use super::workload::Workload;
use crate::api::Category;
use crate::delivery::{Grant, LaneId, LaneSpec, ReplaySpec, Sequence, State, Tally, Verdict};

const MOST_REPLAYS: usize = 3;

impl Model {
    fn replay_spec(&self, lane: LaneId) -> Option<ReplaySpec> {
        self.find(lane)?.spec.replay
    }

    pub fn is_replay(&self, lane: LaneId) -> bool {
        self.replay_spec(lane).is_some()
    }

    /// The subscription that a lane delivers to.
    pub fn owner(&self, lane: LaneId) -> LaneId {
        self.replay_spec(lane).map_or(lane, |replay| replay.owner)
    }

    pub fn owners(&self) -> Vec<LaneId> {
        self.lanes().into_iter().filter(|lane| !self.is_replay(*lane)).collect()
    }

    pub fn replays(&self) -> Vec<LaneId> {
        self.lanes().into_iter().filter(|lane| self.is_replay(*lane)).collect()
    }

    pub fn replays_of(&self, owner: LaneId) -> impl Iterator<Item = LaneId> {
        let specs = self.subscriptions.iter().map(|it| &it.spec);
        specs.filter(move |it| it.replay.is_some_and(|it| it.owner == owner)).map(|it| it.id)
    }

    /// Every lane that delivers to the same subscription as this one.
    pub fn family(&self, lane: LaneId) -> Vec<LaneId> {
        let owner = self.owner(lane);
        self.replays_of(owner).chain([owner]).collect()
    }

    /// Whether another lane of the same subscription has leased a message's key.
    pub fn is_with_a_sibling(&self, lane: LaneId, at: Sequence) -> bool {
        let mut siblings = self.family(lane).into_iter().filter(|sibling| *sibling != lane);
        siblings.any(|sibling| self.leases_of_key(sibling, at).next().is_some())
    }

    pub fn is_replayable(&self, lane: LaneId, at: Sequence) -> bool {
        let ReplaySpec { owner, include_acked, .. } = self.replay_spec(lane).unwrap();
        match self.outcome(owner, at).expect("a replay ran ahead of its subscription") {
            Outcome::Unsettled | Outcome::Retrying | Outcome::Dead(Cause::Overflow) => false,
            Outcome::Final(State::Discarded | State::Redirected) => false,
            Outcome::Final(State::Acked | State::Resolved) => {
                let entry = self.subscription(lane).entries.get(at as usize);
                include_acked && !entry.is_some_and(|it| it.resent_unacked)
            }
            Outcome::Final(_) | Outcome::Dead(_) => true,
        }
    }

    /// Routes a replay's next message.
    pub fn select(&mut self, lane: LaneId, at: Sequence, verdict: Verdict) {
        if verdict != Verdict::Match || !self.is_replayable(lane, at) {
            return self.subscription_mut(lane).pass_over(at + 1);
        }
        let retry_at = self.messages[at as usize].meta.not_before;
        let replay = self.subscription_mut(lane);
        replay.selected += 1;
        replay
            .entries
            .push(ExpectedDelivery { retry_at, ..ExpectedDelivery::new(Outcome::Unsettled) });
        if !self.has_every_ack(self.owner(lane), at) {
            self.finish(lane, at, State::Skipped);
        }
    }

    /// Checks the mark on one of a subscription's grants, and spends its permit.
    pub fn check_replayed(&mut self, owner: LaneId, grant: &Grant) {
        let (at, Some(replayed)) = (grant.sequence, grant.replay) else { return };
        let lane = replayed.lane;
        assert_eq!(self.replay_spec(lane).map(|it| it.owner), Some(owner));
        assert!(self.is_replayable(lane, at), "{lane}/{at} was dealt with already");
        assert!(self.has_every_ack(owner, at), "{lane}/{at} ran before its prerequisites");
        assert_eq!(replayed.was_acked, self.is_acked(owner, at), "the mark on {lane}/{at}");
        if self.is_resend(lane) {
            return;
        }
        let permits = &mut self.subscription_mut(lane).permits;
        *permits = permits.checked_sub(1).expect("a replay ran over its rate");
    }

    pub fn record_replayed_ack(&mut self, owner: LaneId, at: Sequence) {
        use State::{Acked, Discarded, Redirected, Resolved};
        let outcome = self.outcome(owner, at);
        if !matches!(outcome, Some(Outcome::Final(Acked | Resolved | Discarded | Redirected))) {
            self.subscription_mut(owner).leases.retain(|lease| lease.sequence != at);
            self.entry_mut(owner, at).acked_in_replay = true;
            self.finish(owner, at, Acked);
        }
    }

    pub fn spend_replayed(
        &mut self,
        lane: LaneId,
        at: Sequence,
        category: Category,
        reason: String,
    ) {
        let (owner, failures) = (self.owner(lane), self.entry_mut(lane, at).attempts);
        self.subscription_mut(lane).tally.spent += 1;
        self.finish(lane, at, State::Discarded);
        let entry = self.entry_mut(owner, at);
        let cause = match entry.outcome {
            Outcome::Retrying | Outcome::Final(State::Discarded | State::Redirected) => return,
            Outcome::Unsettled => panic!("{lane}/{at} was in live delivery"),
            Outcome::Dead(cause) => cause,
            Outcome::Final(_) => Cause::Replay,
        };
        entry.attempts = failures;
        self.bury(owner, at, cause, category, reason);
    }
}

impl Driver {
    /// Tells every replay where its range ends.
    pub fn end_replays(&mut self) {
        for lane in self.model.replays() {
            self.machine.end_replay_at(lane, self.settings.interests[&lane].until);
        }
    }

    pub fn permit(&mut self, lane: LaneId, permits: usize) {
        trace!(self, "permit {permits} of {lane}");
        let left = self.machine.permit(lane, permits);
        assert!(left <= std::mem::replace(&mut self.model.subscription_mut(lane).permits, permits));
    }

    /// Takes note of what a lease call dropped from replays, which must have been dealt with.
    pub fn note_withdrawn(&mut self, owner: LaneId) {
        for lane in self.model.replays_of(owner).collect::<Vec<_>>() {
            let ledger = &self.machine.lane(lane).unwrap().ledger;
            for at in self.model.backlog(lane) {
                if ledger.state(at) == Some(State::Skipped) {
                    assert!(!self.model.is_replayable(lane, at), "{lane}/{at} was dropped");
                    self.model.finish(lane, at, State::Skipped);
                }
            }
        }
    }

    pub fn check_replay_progress(&self, lane: LaneId) {
        let (progress, replay) =
            (self.machine.replay_progress(lane), self.model.subscription(lane));
        let until = self.settings.interests[&lane].until;
        assert_eq!(progress.selecting, (replay.entries.len() as u64) < until);
        let Tally { processed, skipped, spent, .. } = replay.tally;
        assert_eq!(processed + skipped + spent + progress.remaining, replay.selected);
    }

    pub fn is_finished(&self, lane: LaneId) -> bool {
        let progress = self.machine.replay_progress(lane);
        !progress.selecting && progress.remaining == 0
    }

    pub fn remove_finished_replays(&mut self) {
        for lane in self.model.replays() {
            self.check_replay_progress(lane);
            if self.is_finished(lane) {
                self.remove_replay(lane);
            }
        }
    }

    fn remove_replay(&mut self, lane: LaneId) {
        self.settings.specs.retain(|spec| spec.id != lane);
        self.apply_settings();
    }
}

impl Workload {
    pub fn start_replay(&mut self) {
        let Some(owner) = self.any_lane() else { return };
        if self.driver.model.replays().len() >= MOST_REPLAYS || self.driver.settings.topic_deleted {
            return;
        }
        let (start, head) = (self.driver.log.start, self.driver.log.head());
        let from = if self.chance(60) { start } else { self.random.u64(start..=head) };
        let until = if self.chance(60) { head } else { self.random.u64(from..=head) };
        let (percent, salt) = (self.pick(&[100, 100, 50]), self.random.u64(..));
        let replay = Some(ReplaySpec { owner, include_acked: self.chance(65), is_resend: false });
        let policy = self.driver.model.subscription(owner).spec.policy;
        let settings = &mut self.driver.settings;
        let id = settings.interests.len() as u64;
        settings.interests.insert(
            id,
            Interest { history_revision: None, from, until, percent, salt, buffer_limit: 0 },
        );
        settings.specs.push(LaneSpec { id, policy, prerequisites: Vec::new(), replay });
        self.driver.apply_settings();
    }

    pub fn permit(&mut self) {
        if let Some(lane) = self.random.choice(self.driver.model.replays()) {
            let permits = self.pick(&[0, 1, 2, 5, 12]);
            self.driver.permit(lane, permits);
        }
    }

    /// Gets replayed messages into workers' hands, which single steps seldom line up to do.
    pub fn lease_replayed(&mut self) {
        let Some(lane) = self.random.choice(self.driver.model.replays()) else { return };
        self.driver.permit(lane, self.random.usize(1..8));
        self.driver.catch_up();
        self.driver.lease(self.driver.model.owner(lane), 10);
        self.driver.catch_up();
    }

    pub fn cancel_replay(&mut self) {
        if let Some(lane) = self.random.choice(self.driver.model.replays()) {
            self.driver.remove_replay(lane);
        }
    }
}
