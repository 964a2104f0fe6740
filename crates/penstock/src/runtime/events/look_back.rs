//! Reading the event log from its newest end, though the store scans only forwards.

use std::ops::ControlFlow;

use penstock_core::api::{Event, EventType};

use super::Events;
use crate::base::error::Result;
use crate::base::keyspace;
use crate::base::numbering::LOW_BITS;
use crate::base::records::EventRecord;

/// A search gives up after this many events, so that no request runs long.
const SEARCH_LIMIT: usize = 100_000;

impl Events {
    /// Visits the events of one type, newest first, until `visit` breaks off or the search gives up.
    pub async fn look_back(
        &self,
        kind: EventType,
        mut visit: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let now_ms = self.services.clock.wall_ms();
        let (mut end, mut span_ms, mut searched) = (u64::MAX, 1000_u64, 0);
        while end > 0 {
            let start = now_ms.saturating_sub(span_ms).saturating_mul(1 << LOW_BITS);
            let mut keys = keyspace::events().between(start..end);
            let mut found = Vec::new();
            while !keys.is_empty() {
                for (key, sealed) in self.services.scan(&mut keys, 256).await? {
                    let EventRecord(event) = self.sealer.open_json("event", &key, sealed)?;
                    found.extend((event.kind == kind).then_some(event));
                    searched += 1;
                }
                // The newest events of this span are unread, so its older ones could mislead.
                if searched > SEARCH_LIMIT {
                    return Ok(ControlFlow::Continue(()));
                }
            }
            if found.into_iter().rev().try_for_each(&mut visit).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            end = start;
            span_ms = span_ms.saturating_mul(2);
        }
        Ok(ControlFlow::Continue(()))
    }
}
