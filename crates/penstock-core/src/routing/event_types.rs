//! The test on a message's event type.

use std::collections::BTreeSet;

/// A set of event types. An empty one matches nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventTypes(BTreeSet<String>);

impl EventTypes {
    /// The set of these types, which may repeat.
    pub fn new(types: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(types.into_iter().map(Into::into).collect())
    }

    /// Whether a message has an event type, and it is in the set.
    pub fn matches(&self, event_type: Option<&str>) -> bool {
        event_type.is_some_and(|event_type| self.0.contains(event_type))
    }

    /// The types, in order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether some message could match both sets.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_type_matches() {
        let types = EventTypes::new(["paid", "sent", "paid"]);
        assert!(types.matches(Some("sent")));
        assert!(!types.matches(Some("Sent")));
        assert!(!types.matches(None));
        assert!(!EventTypes::default().matches(Some("")));
    }

    #[test]
    fn sets_overlap_when_they_share_a_type() {
        let types = EventTypes::new(["paid", "sent"]);
        assert!(types.overlaps(&EventTypes::new(["lost", "sent"])));
        assert!(!types.overlaps(&EventTypes::new(["lost"])));
    }
}
