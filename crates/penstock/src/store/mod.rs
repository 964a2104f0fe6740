//! Storage: a [`Log`] for messages and a [`State`] store for everything else.
//!
//! Both hold opaque bytes; sealing happens above them, so that every back end shares one path.
//! Nothing needs a transaction across the two.

pub(crate) mod disk;
mod error;
pub(crate) mod files;
mod loader;
mod log;
pub(crate) mod memory;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod raw_bytes;
mod record;
pub(crate) mod roster;
mod rules;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use error::{StoreError, StoreResult};
pub(crate) use loader::Loader;
pub(crate) use log::{Extent, Log, PartitionExtent, Rewrite, Start, Stretch, Trim};
pub(crate) use record::{Part, Record, Thinning, Usage};
pub(crate) use state::{Fence, KeyRange, Row, Snapshot, State, Write, WriteBatch};

/// A topic's random identity. A name that is deleted and created again gets a new one.
pub(crate) type TopicId = u64;

/// A partition of a topic.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct PartitionId {
    pub topic: TopicId,
    pub partition: u16,
}

/// No partition comes this far: an id has seven bytes for a sequence. Sums of those below are safe.
pub(crate) const SEQUENCE_LIMIT: u64 = 1 << 56;

/// Counts the owners that a partition has had. A store refuses a write from an older owner.
pub(crate) type Epoch = u64;
