//! Pulling messages and settling their leases.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Error, RawJson, Result, strings};
use crate::lenient::{mended_text, or_default};
use crate::{limits, units};

/// A request for messages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Pull {
    /// The most messages to return: 10 by default, and at most 10,000.
    pub max: usize,
    /// How long to wait for the first: 20 seconds by default, and at most 60.
    #[serde(with = "units::duration")]
    #[cfg_attr(feature = "schemas", schemars(with = "crate::schemas::Duration"))]
    pub wait: Duration,
    /// Receipts to ack first, which saves a round trip.
    #[serde(deserialize_with = "or_default")]
    pub ack: Vec<String>,
    /// How long these leases last, in place of the subscription's `ack_timeout`: at most 12 hours.
    #[serde(with = "units::optional_duration", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<crate::schemas::Duration>"))]
    pub ack_timeout: Option<Duration>,
}

impl Default for Pull {
    fn default() -> Self {
        Self { max: 10, wait: Duration::from_secs(20), ack: Vec::new(), ack_timeout: None }
    }
}

impl Pull {
    setters!(max: usize, wait: Duration, ack_timeout: Duration => Some);

    /// Sets `ack`.
    #[must_use]
    pub fn ack(mut self, receipts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ack = strings(receipts);
        self
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        limits::check_count("max", self.max as u64, limits::BATCH_MESSAGES as u64)?;
        check_term("ack_timeout", self.ack_timeout)?;
        limits::check_duration("wait", self.wait, Duration::ZERO, limits::PULL_WAIT)
    }
}

fn check_term(name: &str, term: Option<Duration>) -> Result<()> {
    let shortest = Duration::from_millis(1);
    limits::check_duration(name, term.unwrap_or(shortest), shortest, limits::LEASE)
}

/// The answer to a [`Pull`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Pulled<D> {
    /// The deliveries, each a lease. Those of one key are in order.
    pub messages: Vec<D>,
    /// The receipts in `ack` whose leases had ended.
    pub stale: Vec<String>,
    /// Those of `stale` that were acks of messages which have been acked already, as when a reply was
    /// lost. It is left out when it is empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub already_acked: Vec<String>,
}

impl<D> Pulled<D> {
    #[doc(hidden)]
    pub fn new(messages: Vec<D>, stale: Vec<String>) -> Self {
        Self { messages, stale, already_acked: Vec::new() }
    }
}

/// What to do with some leases. Acks apply first, then nacks, releases and extensions.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settle {
    /// Receipts of messages that were handled.
    #[serde(deserialize_with = "or_default")]
    pub ack: Vec<String>,
    /// Attempts that failed.
    #[serde(deserialize_with = "or_default")]
    pub nack: Vec<Nack>,
    /// Receipts whose ack timeout starts again, for 12 hours in all at most.
    #[serde(deserialize_with = "or_default")]
    pub extend: Vec<String>,
    /// Receipts of messages to give back, at no cost in attempts.
    #[serde(deserialize_with = "or_default")]
    pub release: Vec<String>,
    /// The new term of the leases in `extend`, from now: at most 12 hours. By default each keeps its own.
    #[serde(with = "units::optional_duration", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<crate::schemas::Duration>"))]
    pub extend_by: Option<Duration>,
    /// For receipts in `ack`, any JSON of up to 16 KiB, which the subscriptions that come after this
    /// one get with the message.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub results: BTreeMap<String, RawJson>,
}

impl Settle {
    /// Adds an ack.
    #[must_use]
    pub fn ack(mut self, receipt: impl Into<String>) -> Self {
        self.ack.push(receipt.into());
        self
    }

    /// Adds an ack, and its result.
    #[must_use]
    pub fn ack_with(mut self, receipt: impl Into<String>, result: RawJson) -> Self {
        let receipt = receipt.into();
        self.results.insert(receipt.clone(), result);
        self.ack(receipt)
    }

    setters!(extend_by: Duration => Some);

    /// Adds a nack.
    #[must_use]
    pub fn nack(mut self, nack: Nack) -> Self {
        self.nack.push(nack);
        self
    }

    /// Adds an extension.
    #[must_use]
    pub fn extend(mut self, receipt: impl Into<String>) -> Self {
        self.extend.push(receipt.into());
        self
    }

    /// Adds a release.
    #[must_use]
    pub fn release(mut self, receipt: impl Into<String>) -> Self {
        self.release.push(receipt.into());
        self
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        check_term("extend_by", self.extend_by)?;
        self.validate_results()?;
        self.nack.iter().enumerate().try_for_each(|(index, nack)| {
            let delay = nack.delay.unwrap_or_default();
            limits::check_duration("a nack's delay", delay, Duration::ZERO, limits::DURATION)
                .map_err(|error| error.at_entry("nack", index))
        })
    }

    fn validate_results(&self) -> Result<()> {
        if self.results.is_empty() {
            return Ok(());
        }
        let acked = HashSet::<_>::from_iter(&self.ack);
        self.results.iter().try_for_each(|(receipt, result)| {
            let checked = if acked.contains(receipt) {
                result.check_as_result()
            } else {
                Err(Error::invalid("only a receipt that is in ack can have a result"))
            };
            checked.map_err(|error| {
                let error = Error::invalid(format!("results[{}]: {error}", limits::quote(receipt)));
                match self.ack.iter().position(|acked| acked == receipt) {
                    Some(index) => error.at_entry("ack", index),
                    None => error,
                }
            })
        })
    }
}

/// A failed attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Nack {
    /// The delivery's receipt.
    pub receipt: String,
    /// Why it failed. The first 2 KiB are kept.
    #[serde(default, deserialize_with = "mended_text")]
    pub reason: Option<String>,
    /// How long until the next attempt, in place of the backoff.
    #[serde(default, with = "units::optional_duration")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<crate::schemas::Duration>"))]
    pub delay: Option<Duration>,
    /// Whether to dead-letter it now, skipping the remaining attempts.
    #[serde(default, deserialize_with = "or_default")]
    pub dead_letter: bool,
}

impl Nack {
    /// A failed attempt that is retried after the usual backoff.
    pub fn new(receipt: impl Into<String>) -> Self {
        Self { receipt: receipt.into(), reason: None, delay: None, dead_letter: false }
    }

    setters!(reason: impl Into<String> => Some, delay: Duration => Some, dead_letter: bool);
}

/// The answer to a [`Settle`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Settled {
    /// How many receipts took effect.
    pub applied: usize,
    /// The receipts that changed nothing: their leases had ended, or they were acked out of order.
    pub stale: Vec<String>,
    /// Those of `stale` that were acks of messages which have been acked already, as when a reply was
    /// lost. It is left out when it is empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub already_acked: Vec<String>,
}
