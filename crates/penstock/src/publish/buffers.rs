//! Refusing publishes for a subscription whose buffer is full.

use penstock_core::api::{ErrorKind, Message, PressureLevel};
use penstock_core::delivery::Verdict;

use crate::base::error::{Error, Result};
use crate::base::message::Body;
use crate::runtime::topic::Topic;

/// Refuses messages that match a subscription whose buffer is critical and set to reject.
pub(super) fn refuse_if_full(topic: &Topic, messages: &[Message]) -> Result<()> {
    for lane in topic.lanes.rejecting() {
        let subscription = lane.subscription();
        let buffered = lane.totals.everywhere().buffered;
        if PressureLevel::of(buffered, subscription.settings.max_buffer) != PressureLevel::Critical
        {
            continue;
        }
        let selector = lane.matcher.config.selector();
        let matches = |message: &Message| {
            let mut stored = Vec::new();
            Body::write(message, &mut stored);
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
