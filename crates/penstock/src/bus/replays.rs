//! Replays.

use std::sync::Arc;

use penstock_core::api::{Page, Paging, Replay, ReplayInfo, Result};

use super::Bus;

impl Bus {
    /// Starts to deliver a time range to a subscription that has a `replay_rate`. It goes on beside
    /// live traffic, and after a restart, until it completes or is cancelled.
    pub async fn start_replay(&self, replay: Replay) -> Result<ReplayInfo> {
        let engine = Arc::clone(&self.engine);
        self.change(async move { engine.start_replay(replay).await }).await
    }

    /// One replay's progress.
    pub async fn replay(&self, id: &str) -> Result<ReplayInfo> {
        self.engine.replay(id).await
    }

    /// Lists the running replays and the last 1,000 that ended, oldest first.
    pub async fn replays(&self, paging: &Paging) -> Result<Page<ReplayInfo>> {
        self.engine.replays(paging).await
    }

    /// Stops a replay, and ends its open leases. It does nothing to one that has ended.
    pub async fn cancel_replay(&self, id: &str) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        let id = id.to_owned();
        self.change(async move { engine.cancel_replay(&id).await }).await
    }
}
