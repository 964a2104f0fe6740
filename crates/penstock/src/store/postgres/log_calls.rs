//! What the calls that write records have in common.

use super::query::{Failure, code};
use crate::store::{Record, StoreError, Thinning, TopicId};

/// Three numbers for each record.
pub(super) fn thinnings<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<i64> {
    let numbers = |it: Thinning| [it.freed, it.dead, it.dead_bytes].map(i64::from);
    records.into_iter().flat_map(|record| numbers(record.thinning)).collect()
}

/// Says what a failure means for a topic's log.
pub(super) fn about(topic: TopicId, failure: Failure) -> StoreError {
    match &failure {
        _ if failure.is(code::NO_LOG) => StoreError::NoLog { topic },
        _ if failure.is(code::LOG_EXISTS) => StoreError::LogExists { topic },
        Failure::Rejected(error) if failure.is(code::INVALID) => {
            let partition = failure.number().unwrap_or_default() as u16;
            StoreError::Invalid { topic, partition, problem: error.message().into() }
        }
        _ => failure.into(),
    }
}
