//! Labels, and narrowing lists of topics and subscriptions.

use std::collections::BTreeMap;

use super::{Error, HealthState, Result};
use crate::limits::{self, quote};

/// Which topics or subscriptions to list: those that pass every test that is set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListFilter {
    /// Only those whose names begin with this.
    pub prefix: Option<String>,
    /// Only those that have each of these labels, with just that value.
    pub labels: BTreeMap<String, String>,
    /// If there are any, only the subscriptions that are in one of these states. A request judges a
    /// bounded number, so a page can be empty and still have a `next`. Topics have no health.
    pub health: Vec<HealthState>,
}

impl ListFilter {
    setters!(prefix: impl Into<String> => Some);

    /// Adds to `labels`.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Adds to `health`.
    #[must_use]
    pub fn health(mut self, state: HealthState) -> Self {
        self.health.push(state);
        self
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        if let Some(prefix) = &self.prefix
            && !prefix.bytes().all(limits::is_name_byte)
        {
            return Err(Error::invalid(format!(
                "prefix {} begins no name: it may hold only letters, digits, '_', '.' and '-', and \
                 is not a pattern",
                quote(prefix)
            )));
        }
        check_labels(&self.labels)
    }
}

/// Gathers labels that are each written as `NAME=VALUE`, as in a query or on the command line.
#[doc(hidden)]
pub fn parse_labels(texts: &[String]) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for text in texts {
        let Some((name, value)) = text.split_once('=') else {
            return Err(Error::invalid(format!("write the label {} as NAME=VALUE", quote(text))));
        };
        if labels.insert(name.to_owned(), value.to_owned()).is_some() {
            return Err(Error::invalid(format!("the label {} is given twice", quote(name))));
        }
    }
    check_labels(&labels).map(|()| labels)
}

pub(super) fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    let count = labels.len().max(1) as u64;
    limits::check_count("the number of labels", count, limits::LABELS as u64)?;
    for (name, value) in labels {
        let is_name = (1..=limits::LABEL_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| limits::is_name_byte(byte) || byte == b'/');
        let problem = if !is_name {
            "must be 1 to 63 letters, digits, '_', '.', '-' or '/'"
        } else if value.len() > limits::LABEL_VALUE_BYTES {
            "has a value that is longer than 255 bytes"
        } else if value.contains(char::is_control) {
            "has a control character in its value"
        } else {
            continue;
        };
        return Err(Error::invalid(format!("labels: {} {problem}", quote(name))));
    }
    Ok(())
}
