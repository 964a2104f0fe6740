//! Finds the selectors that a message may match, without a look at the others.
//!
//! A selector is a list of event types and a filter, tested in that order. `filing` picks one of
//! its tests that compares a field with constants, and `buckets` holds it under each constant.
//! When the field has another value that test is false, and so is the whole `&&`. When the field
//! is missing the test is an error, which must be counted: `needs` holds the selector for that.

mod buckets;
mod fields;
mod filing;
mod needs;
mod search;
mod slab;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use self::buckets::Buckets;
use self::fields::Fields;
use self::filing::Filing;
pub use self::needs::GroupId;
use self::needs::Needs;
use self::search::Search;
use self::slab::Slab;
use super::{EventTypes, Filter, FilterInput};

/// A selector's number within the index.
type Slot = u32;

/// Selectors, each known by an id, indexed by the values that they want.
pub struct SelectorIndex<T> {
    slots: HashMap<T, Slot>,
    selectors: Slab<(T, Filing)>,
    /// The selectors that are candidates for every message.
    unindexed: BTreeSet<Slot>,
    fields: Fields,
    buckets: Buckets,
    needs: Needs,
}

/// What [`SelectorIndex::find`] reports.
#[derive(Debug, PartialEq, Eq)]
pub enum Found<'a, T> {
    /// A selector that must be evaluated.
    Candidate(&'a T),
    /// One or more selectors that pass the test of the event type, and whose filter is an error.
    Failing(GroupId),
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self {
            slots: HashMap::new(),
            selectors: Slab::default(),
            unindexed: BTreeSet::new(),
            fields: Fields::default(),
            buckets: Buckets::default(),
            needs: Needs::default(),
        }
    }
}

impl<T: Clone + Eq + Hash> SelectorIndex<T> {
    /// Adds a selector, or replaces the one with this id. The cost is about its own size.
    pub fn insert(&mut self, id: T, event_types: Option<&EventTypes>, filter: Option<&Filter>) {
        self.remove(&id);
        let slot = self.selectors.insert((id.clone(), Filing::default()));
        self.slots.insert(id, slot);
        let Some(filing) = Filing::new(event_types, filter, &mut self.fields, &self.buckets) else {
            self.unindexed.insert(slot);
            return;
        };
        filing.keys.iter().for_each(|&key| self.buckets.insert(key, slot));
        filing.needs.iter().for_each(|&need| self.needs.insert(need, slot));
        self.selectors[slot].1 = filing;
    }

    /// Removes the selector with this id, if there is one. The cost is about its own size.
    pub fn remove(&mut self, id: &T) {
        let Some(slot) = self.slots.remove(id) else { return };
        let (_, filing) = self.selectors.remove(slot);
        self.unindexed.remove(&slot);
        filing.keys.iter().for_each(|&key| self.buckets.remove(key, slot));
        filing.needs.iter().for_each(|&need| self.needs.remove(need, slot));
        filing.held.iter().for_each(|&field| self.fields.release(field));
    }
}

impl<T> SelectorIndex<T> {
    /// Whether it has no selectors.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Calls `found` once for each selector that must be evaluated, and once for each failing group.
    ///
    /// No selector is reported twice. One that is not reported fails by its event type or by a
    /// filter that is false: it is neither a match nor a filter error.
    pub fn find<'a>(&'a self, input: &impl FilterInput, mut found: impl FnMut(Found<'a, T>)) {
        self.unindexed.iter().for_each(|&slot| found(Found::Candidate(self.id(slot))));
        Search::run(self, input, found);
    }

    /// The selectors of a group that [`Self::find`] has reported since the index last changed.
    pub fn members(&self, group: GroupId) -> impl Iterator<Item = &T> {
        self.needs.slots(group).map(|slot| self.id(slot))
    }

    fn id(&self, slot: Slot) -> &T {
        &self.selectors[slot].0
    }
}
