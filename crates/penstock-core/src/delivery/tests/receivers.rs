//! What the machine does for a receiver that fails: searches, and waits that settings cut short.

use std::task::Poll;

use super::*;

impl Rig {
    fn seek(&mut self, sought: Sought) -> Option<Grant> {
        self.machine.seek(LANE, sought);
        loop {
            match self.machine.lease_sought(LANE, Terms::default()) {
                Poll::Ready(grant) => return grant,
                Poll::Pending => self.rest(),
            }
        }
    }

    fn change_policy(&mut self, policy: Policy) {
        self.set_lanes(&[LaneSpec { policy, ..spec(LANE, &[]) }]);
    }

    fn lease_all_at(&mut self, now: Millis) -> usize {
        self.machine.advance_to(now);
        std::iter::from_fn(|| Some(self.lease(8).len()).filter(|count| *count > 0)).sum()
    }
}

#[test]
fn a_search_finds_the_newest_message_that_no_key_holds_back() {
    let mut rig = Rig::new(POLICY);
    rig.publish(&Vec::from_iter((1..=500).chain([7, 500]).map(keyed)));
    let newest = rig.seek(Sought::Newest).unwrap();
    assert_eq!(newest.sequence, 499);
    assert_eq!(rig.seek(Sought::Newest).unwrap().sequence, 498);
    assert!(rig.ack(newest));
    assert_eq!(rig.seek(Sought::Newest).unwrap().sequence, 501);
    assert_eq!(sequences(&rig.lease(2)), [0, 1]);
    rig.assert_little_is_in_memory();
}

#[test]
fn random_searches_reach_every_untried_message_before_any_other() {
    let mut rig = Rig::new(POLICY);
    rig.publish(&[Meta::default(); 200]);
    let mut try_one = || {
        let grant = rig.seek(Sought::Random).unwrap();
        rig.machine.release(LANE, grant.sequence, grant.token);
        grant.sequence
    };
    let found = Vec::from_iter((0..200).map(|_| try_one()));
    assert_eq!(BTreeSet::from_iter(&found).len(), 200);
    assert!(found[..10].iter().any(|sequence| *sequence >= 100));
}

#[test]
fn a_lower_max_backoff_shortens_backoffs_and_a_new_receiver_ends_every_wait() {
    let slow = Policy { initial_backoff: HOUR, max_backoff: HOUR, ack_timeout: HOUR, ..POLICY };
    let mut rig = Rig::new(slow);
    rig.publish(&[Meta::default(); 200]);
    while let [grant] = rig.lease(1)[..] {
        let is_delay = grant.sequence % 4 == 0;
        rig.nack(grant, if is_delay { NextTry::After(HOUR / 2) } else { NextTry::Backoff });
    }
    let quick = Policy { max_backoff: 1000, ..slow };
    rig.change_policy(quick);
    assert_eq!([999, 1000].map(|now| rig.lease_all_at(now)), [0, 150]);
    rig.change_policy(Policy { receiver_since: 1000, ..quick });
    assert_eq!(rig.lease_all_at(1000), 50);
}
