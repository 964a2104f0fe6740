//! Refusing publishes for a subscription whose buffer is full.

use std::sync::Arc;

use penstock_core::api::{ErrorKind, Message, PressureLevel};
use penstock_core::delivery::Verdict;

use crate::base::error::{Error, Result};
use crate::base::message::Body;
use crate::runtime::partition::Lane;
use crate::runtime::selector::Input;
use crate::runtime::topic::Topic;

/// Asking the index about a message costs about as much as looking at this many buffers.
const BUFFERS_PER_LOOK_UP: usize = 16;

/// Refuses messages that match a subscription whose buffer is critical and set to reject.
pub(super) fn refuse_if_full(topic: &Topic, messages: &[Message]) -> Result<()> {
    for lane in rejecting(topic, messages) {
        let subscription = lane.subscription();
        let buffered = lane.totals.everywhere().buffered;
        if PressureLevel::of(buffered, subscription.settings.max_buffer) != PressureLevel::Critical
        {
            continue;
        }
        let selector = lane.matcher.config.selector();
        let matches = |message: &Message| {
            let stored = stored(message);
            selector.judge(topic.name(), Body::read(&stored).unwrap_or_default()) == Verdict::Match
        };
        if messages.iter().any(matches) {
            let name = &subscription.name;
            let detail = format!(
                "subscription {name} has {buffered} messages buffered, and rejects more until it catches up"
            );
            let redacted = "a subscription rejects more messages until it catches up";
            return Err(Error::new(ErrorKind::Overloaded, detail).or_redacted(redacted));
        }
    }
    Ok(())
}

/// The lanes that reject overflow, or at least those of them that some of the messages may match.
fn rejecting(topic: &Topic, messages: &[Message]) -> Vec<Arc<Lane>> {
    topic.lanes.rejecting_if_at_most(BUFFERS_PER_LOOK_UP * messages.len()).unwrap_or_else(|| {
        let bodies = Vec::from_iter(messages.iter().map(stored));
        let input = |body| Input::new(&topic.log.name, Body::read(body).unwrap_or_default());
        topic.lanes.rejecting_candidates(bodies.iter().map(|body| input(body)))
    })
}

fn stored(message: &Message) -> Vec<u8> {
    let mut stored = Vec::new();
    Body::write(message, &mut stored);
    stored
}
