//! A publish that has passed its checks, on its way to the log.

use penstock_core::api::{self, Message};
use penstock_core::delivery::Revision;
use serde::{Deserialize, Serialize};

use super::prepared::Prepared;
use crate::base::clock::{Clock, timestamp};
use crate::base::error::{Error, Result};
use crate::base::intake::Reservation;
use crate::base::message::Body;
use crate::runtime::topic::TopicConfig;

/// Whether errors name the message's index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Single,
    Batch,
}

impl Shape {
    pub(super) fn locate(self, index: usize, error: Error) -> Error {
        match self {
            Self::Single => error,
            Self::Batch => api::Error::from(error).at_entry("messages", index).into(),
        }
    }
}

/// The log and the other nodes know only delays, which no later step of the wall clock can move.
pub(super) fn turn_times_into_delays(
    messages: &mut [Message],
    clock: &Clock,
    shape: Shape,
) -> Result<()> {
    for (index, message) in messages.iter_mut().enumerate() {
        if message.deliver_at.is_some() {
            let turned = message.turn_time_into_delay(timestamp(clock.wall_ms()));
            turned.map_err(|error| shape.locate(index, error.into()))?;
        }
    }
    Ok(())
}

/// Stands for the settings that decide whether a topic takes a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checks {
    ordered: bool,
    schema_since: Revision,
}

impl Checks {
    pub fn of(config: &TopicConfig) -> Self {
        Self { ordered: config.record.settings.ordered, schema_since: config.record.schema_since }
    }
}

pub(super) struct Request {
    pub prepared: Prepared,
    pub passed: Checks,
    shape: Shape,
    /// This is held here, since a request outlives a publisher that hangs up.
    _memory: Reservation,
}

impl Request {
    pub fn new(prepared: Prepared, passed: Checks, shape: Shape, memory: Reservation) -> Self {
        Self { prepared, passed, shape, _memory: memory }
    }

    /// Checks the messages again, if the topic's settings have changed while they waited.
    pub fn recheck(&self, config: &TopicConfig) -> Result<()> {
        if Checks::of(config) == self.passed {
            return Ok(());
        }
        for (index, message) in self.prepared.messages.iter().enumerate() {
            let body = Body::read(self.prepared.body(message)).unwrap_or_default();
            let checked = config.check(body.key.is_some(), body.is_json, body.payload);
            checked.map_err(|error| self.shape.locate(index, error))?;
        }
        Ok(())
    }
}
