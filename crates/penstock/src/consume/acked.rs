//! Telling an ack that is sent again from one whose lease was lost.

use penstock_core::delivery::{LaneId, State, page_of, stored_state};

use crate::base::error::{Error, Result};
use crate::base::ids::Receipt;
use crate::base::keyspace::LaneRecord;
use crate::runtime::partition::Partition;

/// Those of a partition's stale acks, in order, whose messages are acked and whose leases are not
/// known to have run out.
pub(super) async fn already_acked(
    partition: &Partition,
    lane: LaneId,
    stale: &[Receipt],
) -> Result<Vec<Receipt>> {
    let (log, mut acked) = (&partition.log, Vec::new());
    let page = |receipt: &Receipt| page_of(receipt.position.sequence);
    for receipts in stale.chunk_by(|a, b| page(a) == page(b)) {
        let in_memory = partition.peek(|machine| {
            let is_possible = |it: &&Receipt| {
                it.position.sequence < machine.head() && !machine.has_lapsed(it.token)
            };
            let state = |it: &Receipt| (*it, machine.resident_state(lane, it.position.sequence));
            Vec::from_iter(receipts.iter().filter(is_possible).map(state))
        });
        let mut stored = None;
        if in_memory.iter().any(|(_, state)| state.is_none()) {
            let key = |live| {
                LaneRecord::page(live).of_page(log.id, partition.number, lane, page(&receipts[0]))
            };
            stored =
                log.services.get([true, false].map(key).into()).await?.into_iter().flatten().next();
        }
        for (receipt, state) in in_memory {
            let read = || Some(stored_state(stored.as_ref()?, receipt.position.sequence));
            let state =
                state.map(Ok).or_else(read).transpose().map_err(|_| Error::malformed("page"))?;
            acked.extend((state == Some(State::Acked)).then_some(receipt));
        }
    }
    Ok(acked)
}
