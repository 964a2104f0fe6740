//! Patterns over dot-separated names.

use crate::api::{Error, Result};
use crate::limits::{self, quote};

/// A name in which `*` stands for one whole segment, and a final `**` for one or more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicPattern(Box<str>);

impl TopicPattern {
    /// Checks a pattern.
    pub fn parse(pattern: &str) -> Result<Self> {
        let fixed = || pattern.split('.').filter(|segment| !matches!(*segment, "*" | "**"));
        let problem = if pattern.is_empty() {
            "is empty"
        } else if pattern.len() > limits::NAME_BYTES {
            "is longer than 255 bytes"
        } else if fixed().any(str::is_empty) {
            "has an empty segment between dots"
        } else if fixed().any(|segment| segment.contains('*')) {
            "may use '*' and '**' only as whole segments, as in \"orders.*\""
        } else if pattern.contains("**.") {
            "may have '**' only as its last segment"
        } else if !fixed().flat_map(str::bytes).all(limits::is_name_byte) {
            "may hold only letters, digits, '_', '.', '-' and '*'"
        } else if !pattern.starts_with(|c: char| c.is_ascii_alphabetic() || c == '*') {
            "must start with a letter or a wildcard"
        } else {
            return Ok(Self(pattern.into()));
        };
        Err(Error::invalid(format!("topic pattern {} {problem}", quote(pattern))))
    }

    /// Whether the pattern covers this name.
    pub fn matches(&self, topic: &str) -> bool {
        agree(&self.0, topic, |ours, theirs| match ours {
            "**" => Step::Accept,
            _ => Step::next_if(ours == "*" || ours == theirs),
        })
    }

    /// The one name that the pattern matches, if it has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        (!self.0.contains('*')).then_some(&self.0)
    }

    /// What every name that it matches begins with.
    #[cfg(feature = "bus")]
    pub(crate) fn prefix(&self) -> &str {
        self.0.split_once('*').map_or(&self.0, |(before, _)| before)
    }

    /// Splits a pattern that ends in `**` in two: with one segment in its place, and with more.
    #[cfg(feature = "bus")]
    pub(crate) fn split_shortest(&self) -> Option<(Self, Self)> {
        let start = self.0.strip_suffix("**")?;
        Some((Self(format!("{start}*").into()), Self(format!("{start}*.**").into())))
    }

    /// Whether some name matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        agree(&self.0, &other.0, |ours, theirs| match (ours, theirs) {
            ("**", _) | (_, "**") => Step::Accept,
            _ => Step::next_if(ours == "*" || theirs == "*" || ours == theirs),
        })
    }

    /// Whether every name that `other` matches is matched by this pattern too.
    pub fn covers(&self, other: &Self) -> bool {
        agree(&self.0, &other.0, |ours, theirs| match (ours, theirs) {
            ("**", _) => Step::Accept,
            (_, "**") => Step::Refuse,
            _ => Step::next_if(ours == "*" || ours == theirs),
        })
    }
}

enum Step {
    Accept,
    Refuse,
    Next,
}

impl Step {
    fn next_if(fits: bool) -> Self {
        if fits { Self::Next } else { Self::Refuse }
    }
}

/// Compares two names segment by segment. If no pair decides, they agree when they end together.
fn agree(ours: &str, theirs: &str, compare: impl Fn(&str, &str) -> Step) -> bool {
    let (mut ours, mut theirs) = (ours.split('.'), theirs.split('.'));
    loop {
        match (ours.next(), theirs.next()) {
            (Some(ours), Some(theirs)) => match compare(ours, theirs) {
                Step::Accept => return true,
                Step::Refuse => return false,
                Step::Next => {}
            },
            (ours, theirs) => return ours.is_none() && theirs.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every way to join one to `most` of the segments.
    fn joined(segments: &[&str], most: usize) -> Vec<String> {
        let mut names: Vec<String> = segments.iter().map(|segment| segment.to_string()).collect();
        if most > 1 {
            for rest in joined(segments, most - 1) {
                names.extend(segments.iter().map(|first| format!("{first}.{rest}")));
            }
        }
        names
    }

    #[test]
    fn a_star_is_one_segment_and_a_double_star_is_one_or_more() {
        let names = ["orders", "orders.eu", "orders.eu.paid", "ordersx.eu"];
        for (pattern, expected) in [
            ("orders", [true, false, false, false]),
            ("orders.*", [false, true, false, false]),
            ("orders.**", [false, true, true, false]),
            ("*.eu", [false, true, false, true]),
            ("**", [true; 4]),
        ] {
            let parsed = TopicPattern::parse(pattern).unwrap();
            assert_eq!(names.map(|name| parsed.matches(name)), expected, "{pattern}");
            assert_eq!(parsed.literal(), (pattern == "orders").then_some("orders"));
        }
    }

    #[test]
    fn a_malformed_pattern_is_refused_with_its_cause() {
        for (pattern, cause) in [
            ("", "is empty"),
            ("a..b", "empty segment"),
            ("a.", "empty segment"),
            ("orders*", "whole segments"),
            ("a.***", "whole segments"),
            ("**.a", "last segment"),
            ("a.é", "only letters"),
            ("1a.*", "start with a letter"),
            (&"a".repeat(256), "255 bytes"),
        ] {
            let error = TopicPattern::parse(pattern).unwrap_err();
            assert!(error.detail().contains(cause), "{pattern}: {error}");
        }
    }

    #[test]
    fn overlap_and_cover_agree_with_trying_every_name() {
        let names = joined(&["a", "b", "c"], 4);
        let patterns = joined(&["a", "b", "*", "**"], 3);
        let patterns: Vec<_> = patterns.iter().flat_map(|text| TopicPattern::parse(text)).collect();
        for ours in &patterns {
            for theirs in &patterns {
                let matched = || names.iter().filter(|name| theirs.matches(name));
                assert_eq!(ours.overlaps(theirs), matched().any(|name| ours.matches(name)));
                assert_eq!(ours.covers(theirs), matched().all(|name| ours.matches(name)));
            }
        }
    }
}
