//! The selectors whose indexed test is an error unless a message has some field.
//!
//! They are kept in the order of the fields' numbers. Those whose field a message lacks then lie
//! in the gaps between the fields that it has, and are found without a look at each field.

use std::collections::BTreeSet;

use super::Slot;
use super::fields::FieldId;

/// What a selector needs of the value that holds its field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Shape {
    MapWithField,
    /// Any map will do, since a guard makes the filter false on one without the field.
    Map,
    ListOrMap,
}

/// What the selectors of one group have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Class {
    pub parent: FieldId,
    /// The event type on which the need arises, or `None` for all.
    pub event_type: Option<FieldId>,
    pub shape: Shape,
    /// Whether the whole filter is then an error, as it is when no other term can be false.
    pub is_certain: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    pub class: Class,
    pub field: FieldId,
}

/// Some selectors of an index. It stands for the same ones until the index is next changed.
///
/// A selector is in one group at most for any one message, but not always in the same one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId {
    class: Class,
    first: FieldId,
    last: FieldId,
}

#[derive(Default)]
pub(super) struct Needs(BTreeSet<(Need, Slot)>);

impl Needs {
    pub fn insert(&mut self, need: Need, slot: Slot) {
        self.0.insert((need, slot));
    }

    pub fn remove(&mut self, need: Need, slot: Slot) {
        self.0.remove(&(need, slot));
    }

    /// The classes that have selectors, of those with this parent and event type.
    pub fn classes(
        &self,
        parent: FieldId,
        event_type: Option<FieldId>,
    ) -> impl Iterator<Item = Class> {
        let first_from = move |need: Need| {
            let class = self.0.range((need, 0)..).next()?.0.class;
            (class.parent == parent && class.event_type == event_type).then_some(class)
        };
        let class = Class { parent, event_type, shape: Shape::MapWithField, is_certain: false };
        let first = first_from(Need { class, field: 0 });
        std::iter::successors(first, move |&class| first_from(Need { class, field: FieldId::MAX }))
    }

    /// Groups, none empty, of the selectors whose field is not among the sorted `present`.
    ///
    /// Each is a block of numbers aligned to its size, a power of two. So whatever the messages,
    /// a selector is in few distinct groups, and a caller who counts by group has few to expand.
    pub fn lacking(&self, class: Class, present: &[FieldId], mut found: impl FnMut(GroupId)) {
        let mut from = Some(0);
        while let Some(first) = from
            && let Some(field) = self.fields(GroupId { class, first, last: FieldId::MAX }).next()
        {
            let last = match present.binary_search(&field) {
                Ok(_) => field,
                Err(place) => {
                    // The block ends short of the highest bit that tells it from a neighbour.
                    let neighbours = present[place.saturating_sub(1)..].iter().take(2);
                    let masks = neighbours.map(|other| (1 << (field ^ other).ilog2()) - 1);
                    let mask = masks.min().unwrap_or(FieldId::MAX);
                    found(GroupId { class, first: field & !mask, last: field | mask });
                    field | mask
                }
            };
            from = last.checked_add(1);
        }
    }

    pub fn slots(&self, group: GroupId) -> impl Iterator<Item = Slot> {
        self.entries(group).map(|(_, slot)| *slot)
    }

    fn fields(&self, group: GroupId) -> impl Iterator<Item = FieldId> {
        self.entries(group).map(|(need, _)| need.field)
    }

    fn entries(&self, group: GroupId) -> impl Iterator<Item = &(Need, Slot)> {
        let need = |field| Need { class: group.class, field };
        self.0.range((need(group.first), 0)..=(need(group.last), Slot::MAX))
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
