//! Directed tests of replays.

use super::*;

const REPLAY: LaneId = 9;

impl Rig {
    /// Adds a replay of the whole log, acked messages included, to these lanes.
    fn replay(&mut self, specs: &[LaneSpec]) {
        let replay = Some(ReplaySpec { owner: LANE, include_acked: true, is_resend: false });
        self.set_lanes(&[specs, &[LaneSpec { replay, ..spec(REPLAY, &[]) }]].concat());
        self.machine.end_replay_at(REPLAY, self.machine.head());
        self.machine.permit(REPLAY, usize::MAX);
        self.rest();
    }

    fn ack_next(&mut self) -> Grant {
        let grant = self.lease(1)[0];
        assert!(self.ack(grant));
        grant
    }

    fn reject_next(&mut self) {
        let grant = self.lease(1)[0];
        assert!(self.nack(grant, NextTry::Never));
    }
}

#[test]
fn a_replay_and_live_traffic_share_a_busy_key_and_a_lone_worker() {
    for meta in [keyed(1), Meta::default()] {
        let mut rig = Rig::new(POLICY);
        rig.publish(&[meta; 100]);
        (0..100).for_each(|_| _ = rig.ack_next());
        rig.replay(&[spec(LANE, &[])]);
        rig.publish(&[meta; 100]);
        let replayed = (0..100).filter(|_| rig.ack_next().replay.is_some()).count();
        assert!((25..=75).contains(&replayed), "the replay had {replayed} turns of 100");
    }
}

#[test]
fn a_replays_dead_letter_holds_no_key_even_after_a_failed_retry() {
    let mut rig = Rig::new(POLICY);
    rig.publish(&[keyed(1)]);
    rig.ack_next();
    rig.replay(&[spec(LANE, &[])]);
    rig.reject_next();
    assert!(rig.act(0, Action::Retry));
    rig.reject_next();
    rig.publish(&[keyed(1)]);
    assert_eq!(sequences(&rig.lease(10)), [1]);
}

#[test]
fn a_failed_replay_takes_no_ack_back_from_a_dependent() {
    let specs = [spec(LANE, &[]), spec(1, &[]), spec(2, &[(LANE, 0), (1, 0)])];
    let mut rig = Rig::new(POLICY);
    rig.set_lanes(&specs);
    rig.publish(&[keyed(1)]);
    rig.ack_next();
    rig.replay(&specs);
    rig.reject_next();
    assert_eq!(rig.standing(2, 0).state, Some(State::Waiting));
    assert!(rig.act(0, Action::Discard));
    let Grant { sequence, token, .. } = rig.machine.lease(1, 1, Terms::default())[0];
    rig.machine.ack(1, sequence, token);
    assert_eq!(rig.standing(2, 0).state, Some(State::Open));
}

#[test]
fn a_replays_ack_is_recorded_while_a_worker_has_the_retried_entry() {
    let mut rig = Rig::new(POLICY);
    rig.publish(&[Meta::default()]);
    rig.reject_next();
    rig.replay(&[spec(LANE, &[])]);
    let replayed = rig.lease(1)[0];
    assert!(rig.act(0, Action::Retry));
    let retried = rig.lease(1)[0];
    assert!(rig.ack(replayed));
    assert!(!rig.nack(retried, NextTry::Never), "its lease outlived the ack");
    assert_eq!(rig.standing(LANE, 0).state, Some(State::Acked));
}

#[test]
fn a_replayed_message_waits_until_its_prerequisites_ack_is_durable() {
    let mut rig = Rig::new(POLICY);
    rig.set_lanes(&[spec(1, &[])]);
    rig.publish(&[Meta::default()]);
    let Grant { sequence, token, .. } = rig.machine.lease(1, 1, Terms::default())[0];
    rig.machine.ack(1, sequence, token);
    let stores_the_ack = rig.machine.barrier();
    let specs = [spec(1, &[]), spec(LANE, &[(1, 0)])];
    rig.machine.set_lanes(&specs, |_| LaneOrigin::at(1));
    rig.replay(&specs);
    assert!(rig.lease(1)[0].after_generation >= stores_the_ack);
}

#[test]
fn a_replays_dead_letter_can_be_retried_though_the_subscription_never_matched_it() {
    let mut rig = Rig::new(POLICY);
    rig.log.push(keyed(1));
    rig.machine.set_head(1);
    rig.machine.dispatch(1, []);
    rig.replay(&[spec(LANE, &[])]);
    rig.reject_next();
    assert!(rig.act(0, Action::Retry));
    assert_eq!(sequences(&rig.lease(1)), [0]);
}
