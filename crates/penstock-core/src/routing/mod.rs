//! The tests that decide who gets a message, and the graph that decides in what order.

mod body;
mod event_types;
#[cfg(feature = "filters")]
mod filter;
mod graph;
#[cfg(feature = "filters")]
mod index;
#[cfg(feature = "filters")]
mod schema;
mod topic;

pub use body::BodyPattern;
pub use event_types::EventTypes;
#[cfg(feature = "filters")]
pub use filter::{Filter, FilterInput};
pub use graph::{Graph, GraphError};
#[cfg(feature = "filters")]
pub use index::{Found, GroupId, SelectorIndex};
#[cfg(feature = "filters")]
pub use schema::Schema;
pub use topic::TopicPattern;

/// Settings that make a property test try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
