//! Summing up the subscriptions that a message was not for, of which a topic can have thousands.

use std::cmp::Reverse;

use penstock_core::api::{TraceState, TraceStep, Unmatched};

/// Up to this many such subscriptions keep their steps.
const MOST_LISTED: usize = 20;
const EXAMPLES: usize = 3;

pub(super) fn is_miss(step: &TraceStep) -> bool {
    matches!(step.state, TraceState::NotMatched | TraceState::BeforeStart)
}

/// If there are many misses, takes them out of the steps and returns them by reason, commonest first.
pub(super) fn take_misses(steps: &mut Vec<TraceStep>) -> Vec<Unmatched> {
    if steps.iter().filter(|step| is_miss(step)).count() <= MOST_LISTED {
        return Vec::new();
    }
    // The reason for a miss names no subscription, so one message has only a few.
    let mut groups = Vec::<Unmatched>::new();
    for step in steps.extract_if(.., |step| is_miss(step)) {
        let reason = step.reason.unwrap_or_default();
        let place = groups.iter().position(|group| group.reason == reason).unwrap_or_else(|| {
            groups.push(Unmatched::new(step.state, reason));
            groups.len() - 1
        });
        let group = &mut groups[place];
        group.count += 1;
        if group.examples.len() < EXAMPLES {
            group.examples.push(step.subscription);
        }
    }
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}
