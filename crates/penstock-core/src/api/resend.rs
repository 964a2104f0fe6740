//! Resending messages by their ids.

use serde::{Deserialize, Serialize};

use super::{Result, strings};
use crate::limits;

const MOST_IDS: u64 = 100;

/// Which retained messages to deliver to a subscription again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Resend {
    /// The messages' ids: from 1 to 100.
    pub ids: Vec<String>,
    /// Makes it only count.
    #[serde(default)]
    pub dry_run: bool,
}

impl Resend {
    /// A resend of the messages with these ids.
    pub fn new(ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ids: strings(ids), dry_run: false }
    }

    setters!(dry_run: bool);

    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        limits::check_count("the number of ids", self.ids.len() as u64, MOST_IDS)
    }
}
