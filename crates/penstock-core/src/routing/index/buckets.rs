//! The selectors that want each value of each field.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;

use super::Slot;
use super::fields::FieldId;
use crate::routing::filter::Value;

/// A keyed hash of a field and a value. Values that share one only make for more candidates, so
/// the values themselves are not kept.
pub(super) type BucketKey = u64;

#[derive(Default)]
pub(super) struct Buckets(HashMap<BucketKey, Bucket>);

/// Most buckets hold one selector, which then needs no allocation.
struct Bucket {
    first: Slot,
    #[expect(clippy::box_collection, reason = "an absent set then takes a quarter of the room")]
    others: Option<Box<BTreeSet<Slot>>>,
}

#[derive(Hash)]
enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(u64),
    Text(&'a str),
}

impl Buckets {
    /// Equal values have one key. A value that equals no constant, such as a list, has none.
    pub fn key(&self, field: FieldId, value: &Value) -> Option<BucketKey> {
        let scalar = match value {
            Value::Null => Scalar::Null,
            Value::Bool(value) => Scalar::Bool(*value),
            Value::Text(text) => Scalar::Text(text),
            // Adding zero turns -0.0 into 0.0, which it equals.
            _ => Scalar::Number((value.as_double()? + 0.0).to_bits()),
        };
        Some(self.0.hasher().hash_one((field, scalar)))
    }

    /// The distinct keys of some values.
    pub fn keys<'a>(
        &self,
        field: FieldId,
        values: impl IntoIterator<Item = &'a Value<'a>>,
    ) -> Vec<BucketKey> {
        let mut keys: Vec<_> = values.into_iter().filter_map(|it| self.key(field, it)).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    pub fn size(&self, key: BucketKey) -> usize {
        self.0.get(&key).map_or(0, |bucket| 1 + bucket.others.as_ref().map_or(0, |set| set.len()))
    }

    pub fn slots(&self, key: BucketKey) -> impl Iterator<Item = Slot> {
        self.0.get(&key).into_iter().flat_map(|bucket| {
            let others = bucket.others.as_deref().into_iter().flatten();
            std::iter::once(bucket.first).chain(others.copied())
        })
    }

    pub fn insert(&mut self, key: BucketKey, slot: Slot) {
        let bucket = self.0.entry(key).or_insert(Bucket { first: slot, others: None });
        if bucket.first != slot {
            bucket.others.get_or_insert_default().insert(slot);
        }
    }

    pub fn remove(&mut self, key: BucketKey, slot: Slot) {
        let Some(bucket) = self.0.get_mut(&key) else { return };
        let Some(others) = &mut bucket.others else {
            self.0.remove(&key);
            return;
        };
        if !others.remove(&slot)
            && let Some(next) = others.pop_first()
        {
            bucket.first = next;
        }
        bucket.others.take_if(|others| others.is_empty());
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
