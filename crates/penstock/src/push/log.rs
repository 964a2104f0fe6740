//! What a request leaves in the delivery log.

use std::time::Duration;

use penstock_core::units::format_duration;

use crate::base::message::Delivery;
use crate::base::records::{AttemptRecord, RequestRecord};
use crate::webhook::{Exchange, Outcome};

/// The reply is kept beside the error, which need not repeat all of it.
const REFUSAL_BYTES: usize = 200;

pub(super) fn describe(deliveries: &[Delivery]) -> Vec<AttemptRecord> {
    let describe = |delivery: &Delivery| AttemptRecord {
        number: 0,
        id: delivery.message_id(),
        attempt: delivery.attempt,
        key: delivery.key().map(str::to_owned),
        event_type: delivery.event_type().map(str::to_owned),
    };
    deliveries.iter().map(describe).collect()
}

pub(super) fn timeout_reason(timeout: Duration) -> String {
    format!("no reply within {}", format_duration(timeout))
}

/// The record has no reply yet, since that may still be coming.
pub(super) fn record(
    messages: Vec<AttemptRecord>,
    exchange: &Exchange,
    took: Duration,
    timeout: Duration,
) -> RequestRecord {
    let error = match &exchange.outcome {
        Outcome::Delivered | Outcome::Answered(_) => None,
        Outcome::Refused { reason, .. } => {
            Some(reason[..reason.floor_char_boundary(REFUSAL_BYTES)].to_owned())
        }
        Outcome::Unreachable { reason } | Outcome::Broken { reason } => Some(reason.clone()),
        Outcome::TimedOut => Some(timeout_reason(timeout)),
        Outcome::Abandoned => Some("the bus could not read the message in time".to_owned()),
    };
    let status = exchange.reply.as_ref().map(|(status, _)| *status);
    let duration_ms = took.as_millis() as u64;
    RequestRecord { is_test: false, status, duration_ms, error, reply: None, messages }
}
