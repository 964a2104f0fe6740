//! Clearing the stores of the copies that outlive an erase: in journals, free pages and old tables.
//!
//! That is costly, so an erase only leaves a durable request, and one scrub serves all that it finds.

use std::sync::Arc;

use penstock_core::delivery::Millis;

use crate::base::error::Result;
use crate::base::services::Services;
use crate::base::{keyspace, seal};
use crate::placement::Placement;
use crate::store::WriteBatch;

/// A scrub is followed by a rest of this many times its length, within the two bounds below.
const REST_FACTOR: u64 = 20;
const SHORTEST_REST: Millis = 10_000;
const LONGEST_REST: Millis = 10 * 60_000;
/// Any further requests are left for the next scrub.
const MOST_REQUESTS: usize = 50_000;

/// Asks for a scrub that begins after now. Each request has its own key, so that no scrub can take
/// away one that it has not served.
pub(super) async fn request(services: &Services) -> Result<()> {
    let mut batch = WriteBatch::default();
    batch.put(keyspace::scrub_requests().and(seal::random_id()).bytes(), Vec::new());
    services.commit(batch).await
}

pub(crate) struct Scrubber {
    pub services: Arc<Services>,
    pub placement: Arc<dyn Placement>,
}

impl Scrubber {
    /// Returns the earliest time for the next call.
    pub async fn scrub_if_asked(&self) -> Millis {
        let began = self.services.clock.now();
        match self.serve_requests().await {
            Ok(false) => return began,
            Ok(true) => {}
            Err(error) => tracing::warn!("cannot clear the store of erased messages yet: {error}"),
        }
        let now = self.services.clock.now();
        now + (REST_FACTOR * (now - began)).clamp(SHORTEST_REST, LONGEST_REST)
    }

    /// Returns whether there were any.
    async fn serve_requests(&self) -> Result<bool> {
        let services = &self.services;
        if !self.placement.is_leader() || self.placement.ensure_ownership().is_err() {
            return Ok(false);
        }
        let requests = services.scan(&mut keyspace::scrub_requests().all(), MOST_REQUESTS).await?;
        if requests.is_empty() {
            return Ok(false);
        }
        // One store's failure must not leave the other as it is.
        let (log, state) = (services.log()?.scrub().await, services.state()?.scrub().await);
        if log? & state? {
            let mut batch = WriteBatch::default();
            requests.into_iter().for_each(|(key, _)| batch.delete(key));
            services.commit(batch).await?;
            tracing::info!("the store is scrubbed of erased messages");
        }
        Ok(true)
    }
}
