//! Ending the events of bulk actions that a crash or a failure cut short.

use std::collections::HashSet;
use std::sync::Arc;

use penstock_core::api::Event;
use serde::{Deserialize, Serialize};

use super::Controls;
use crate::base::error::Result;
use crate::base::ids::number_of;
use crate::placement::NodeRpc;
use crate::runtime::events::Events;

#[derive(Serialize, Deserialize)]
pub(super) struct ListRunning;

impl NodeRpc for ListRunning {
    const NAME: &'static str = "running-actions";
    type Handler = Events;
    type Answer = Vec<String>;

    async fn run(self, events: &Arc<Events>) -> Result<Vec<String>> {
        Ok(events.running.ids())
    }
}

fn is_in_progress(event: &Event) -> bool {
    event.detail["in_progress"] == true
}

impl Controls {
    /// Marks those of some listed events whose actions no node is running any more.
    pub async fn end_interrupted(&self, events: &mut [Event]) -> Result<()> {
        if !events.iter().any(is_in_progress) {
            return Ok(());
        }
        let elsewhere = self.router.call_peers(&ListRunning).await.into_iter().flat_map(|it| it.1);
        let running = HashSet::<String>::from_iter(elsewhere.chain(self.events.running.ids()));
        for event in events.iter_mut().filter(|it| is_in_progress(it) && !running.contains(&it.id))
        {
            // It may have ended in good order since it was listed.
            if let Some(latest) = self.events.get(number_of('e', &event.id).unwrap_or(0)).await? {
                *event = latest;
            }
            if is_in_progress(event) {
                event.detail["in_progress"] = false.into();
                event.detail["interrupted"] = true.into();
            }
        }
        Ok(())
    }
}
