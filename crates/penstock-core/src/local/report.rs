//! What came of one publish.

use std::fmt;

/// Each subscriber's outcome for one text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report(pub(super) Vec<(String, Outcome)>);

/// What came of a text for one subscriber.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its last attempt succeeded.
    Succeeded {
        /// How many times it was called.
        attempts: u32,
    },
    /// Every attempt failed.
    Failed {
        /// How many times it was called.
        attempts: u32,
        /// The last attempt's error or panic message.
        reason: String,
    },
    /// Its pattern does not match the text.
    NotMatched,
    /// Its pattern matches, but it was not called.
    Skipped {
        /// The first of its own prerequisites that did not succeed.
        prerequisite: String,
    },
}

impl Report {
    /// The outcome for a subscriber, if it was in the queue.
    pub fn outcome(&self, id: &str) -> Option<&Outcome> {
        self.iter().find(|(other, _)| *other == id).map(|(_, outcome)| outcome)
    }

    /// Every subscriber's id and outcome, in the order that they were added and so were called.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Outcome)> {
        self.0.iter().map(|(id, outcome)| (id.as_str(), outcome))
    }
}

impl Outcome {
    /// Whether the subscriber was called and succeeded.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Succeeded { .. })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded { attempts } => write!(formatter, "succeeded on attempt {attempts}"),
            Self::Failed { attempts, reason } => {
                write!(formatter, "failed {attempts} times: {reason}")
            }
            Self::NotMatched => formatter.write_str("did not match"),
            Self::Skipped { prerequisite } => {
                write!(formatter, "skipped, as {prerequisite} did not succeed")
            }
        }
    }
}
