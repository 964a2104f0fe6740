//! Resends: what they make of each message, and how their lanes begin.

use super::driver::Driver;
use super::model::{Cause, ExpectedDelivery, Model, Outcome};
use super::store::Interest;
use super::workload::Workload;
use crate::delivery::{LaneId, LaneSpec, ReplaySpec, Resending, Sequence, State, page_of};

const MOST_REPLAYS: usize = 4;

impl Model {
    pub fn is_resend(&self, lane: LaneId) -> bool {
        self.find(lane).and_then(|it| it.spec.replay).is_some_and(|it| it.is_resend)
    }

    fn resend(&mut self, lane: LaneId, at: Sequence) -> Resending {
        let owner = self.owner(lane);
        let outcome = self.outcome(owner, at).expect("the subscription has routed it");
        let is_live = matches!(outcome, Outcome::Unsettled | Outcome::Retrying);
        let not_before = self.messages[at as usize].meta.not_before;
        if outcome == Outcome::Final(State::Outside) {
            return Resending::Unmatched;
        }
        if matches!(outcome, Outcome::Final(State::Discarded | State::Redirected))
            || self.cancelled.contains(&at)
        {
            return Resending::Discarded;
        }
        if self.family(owner).into_iter().any(|it| self.is_leased(it, at)) {
            return Resending::InFlight;
        }
        if outcome == Outcome::Dead(Cause::Overflow) {
            return Resending::Waiting;
        }
        let is_pending = |it: &LaneId| {
            self.outcome(*it, at) == Some(Outcome::Unsettled) && self.is_replayable(*it, at)
        };
        let next = if is_live { Some(owner) } else { self.replays_of(owner).find(is_pending) };
        if (is_live || next.is_none()) && !self.has_every_ack(owner, at) {
            return Resending::LacksAck;
        }
        if let Some(next) = next {
            let now = self.now;
            let entry = self.entry_mut(next, at);
            if entry.retry_at <= now || not_before > now {
                return Resending::Waiting;
            }
            entry.retry_at = 0;
            return Resending::EndsBackoff;
        }
        let resend = self.subscription_mut(lane);
        resend.pass_over(at + 1);
        resend.selected += 1;
        resend.entries[at as usize] = ExpectedDelivery {
            retry_at: not_before,
            resent_unacked: !matches!(outcome, Outcome::Final(State::Acked | State::Resolved)),
            ..ExpectedDelivery::new(Outcome::Unsettled)
        };
        Resending::Replays
    }
}

impl Driver {
    fn resend(&mut self, lane: LaneId, at: Sequence) {
        let owner = self.model.owner(lane);
        self.tick();
        self.load(owner, page_of(at));
        let meta = self.log.index(at..at + 1)[0];
        let revision = self.model.messages[at as usize].revision;
        let foretold = self.machine.resending(owner, at, &meta, revision);
        let resending = self.machine.resend(owner, Some(lane), at, &meta, revision);
        trace!(self, "resend {lane}/{at}: {resending:?}");
        assert_eq!(resending, Some(foretold), "the dry run of {lane}/{at}");
        assert_eq!(foretold, self.model.resend(lane, at), "resending {lane}/{at}");
    }
}

impl Workload {
    pub fn resend(&mut self) {
        let Some(owner) = self.any_lane() else { return };
        if self.driver.model.replays().len() >= MOST_REPLAYS || self.driver.settings.topic_deleted {
            return;
        }
        let lane = self.add_resend_lane(owner);
        // The model cannot tell how far the reviews that follow a change of settings have come.
        self.driver.catch_up();
        if self.chance(20) {
            self.driver.crash(self.random.u64(..));
            self.driver.catch_up();
        }
        let mut targets = Vec::from_iter(self.driver.log.start..self.driver.log.head());
        self.random.shuffle(&mut targets);
        targets.truncate(self.pick(&[1, 5, 100]));
        for at in targets {
            self.driver.resend(lane, at);
            if self.chance(10) {
                self.driver.catch_up();
            }
        }
        // Retention is kept out until the resend is stored, or is lost.
        if self.chance(15) {
            self.driver.crash(self.random.u64(..));
        } else {
            self.driver.finish_write();
            self.driver.start_write();
            self.driver.finish_write();
        }
    }

    fn add_resend_lane(&mut self, owner: LaneId) -> LaneId {
        let policy = self.driver.model.subscription(owner).spec.policy;
        let from = self.driver.log.head();
        let settings = &mut self.driver.settings;
        let id = settings.interests.len() as u64;
        let nothing = Interest {
            history_revision: None,
            from,
            until: 0,
            percent: 0,
            salt: 0,
            buffer_limit: 0,
        };
        settings.interests.insert(id, nothing);
        let replay = Some(ReplaySpec { owner, include_acked: true, is_resend: true });
        settings.specs.push(LaneSpec { id, policy, prerequisites: Vec::new(), replay });
        self.driver.apply_settings();
        id
    }
}
