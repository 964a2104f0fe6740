//! Where a message stands at each lane. A miss leaves no record, so it is worked out again.

use std::sync::Arc;

use penstock_core::delivery::{Standing, State, Verdict, page_of, stored_state};

use crate::base::error::{Error, Result};
use crate::base::keyspace::LaneRecord;
use crate::base::message::StoredMessage;
use crate::runtime::partition::{Lane, Machine, Partition};
use crate::runtime::topic::Topic;

/// Leaves out a lane that has gone meanwhile.
pub(super) async fn of_lanes(
    topic: &Topic,
    partition: &Partition,
    lanes: &[Arc<Lane>],
    message: &StoredMessage,
) -> Result<Vec<(Arc<Lane>, Standing)>> {
    let sequence = message.sequence();
    // Waking each of thousands of lanes for a trace would take their memory.
    let is_dormant =
        |machine: &Machine, id| !machine.has_lane(id) && sequence < machine.dispatched();
    let dormant =
        partition.peek(|it| Vec::from_iter(lanes.iter().map(|lane| is_dormant(it, lane.id))));
    let key = |lane: &Arc<Lane>| {
        LaneRecord::ClosedPage.of_page(topic.log.id, partition.number, lane.id, page_of(sequence))
    };
    let pages = topic.log.services.get(lanes.iter().map(key).collect()).await?;
    let mut standings = Vec::new();
    for ((lane, is_dormant), page) in lanes.iter().zip(dormant).zip(pages) {
        let stored = page.map_or(Ok(State::Outside), |page| stored_state(&page, sequence));
        let found = if is_dormant && stored.map_err(|_| Error::malformed("page"))? == State::Outside
        {
            Some(Standing { state: Some(State::Outside), ..Standing::default() })
        } else {
            explain(topic, partition, lane, message).await?
        };
        let Some(mut standing) = found else { continue };
        if standing.state == Some(State::Outside) {
            standing.state = Some(miss(lane, message));
        }
        if let Some((id, state @ State::Outside)) = &mut standing.prerequisite
            && let Some(prerequisite) = partition.lanes.get(*id)
        {
            *state = miss(&prerequisite, message);
        }
        standings.push((Arc::clone(lane), standing));
    }
    Ok(standings)
}

/// Why a lane has no state for a message that it has routed.
fn miss(lane: &Lane, message: &StoredMessage) -> State {
    let batch = &message.batch;
    let is_known = lane.matcher.config.has_version_for(batch.index.stamp.revision);
    match lane.matcher.judge(batch).verdict(batch, (message.sequence() - batch.first) as usize) {
        Verdict::Failed(test) if is_known => State::failing(test),
        _ => State::Outside,
    }
}

async fn explain(
    topic: &Topic,
    partition: &Partition,
    lane: &Lane,
    message: &StoredMessage,
) -> Result<Option<Standing>> {
    /// Other look-ups can push a key's queue out of memory again before it is asked for.
    const TRIES: usize = 4;
    let (id, sequence, revision) =
        (lane.id, message.sequence(), message.batch.index.stamp.revision);
    let explain =
        |machine: &mut Machine| machine.explain(id, sequence, message.meta().key, revision);
    let mut standing = None;
    for _ in 0..TRIES {
        standing = partition.update_with_page(id, page_of(sequence), explain).await?;
        if standing.is_some_and(|it| !it.is_key_away) {
            break;
        }
        topic.catch_up().await;
    }
    Ok(standing)
}
