//! Dead letters.
//!
//! The state machine decides that a message is one; this module keeps its entry and its copy of the
//! message. Entries with one cause form a group, and each group lists its entries oldest first, so
//! that any filter is a merge of a few short scans, however many entries there are.

mod actions;
mod alerts;
mod causes;
mod census;
mod entry;
mod groups;
mod list;
mod operator;
mod regroup;
pub(super) mod reprocessor;
mod writer;

pub(super) use actions::Act;
pub(crate) use entry::Entry;
pub(crate) use groups::{Group, Groups};
pub(crate) use regroup::Regrouping;
pub(crate) use writer::{EntryChange, EntryWriter};
