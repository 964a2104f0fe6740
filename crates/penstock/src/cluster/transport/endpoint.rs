//! Answering another node.

use std::sync::Arc;

use super::Transport;
use crate::base::error::{Error, Result};
use crate::base::tasks::Tasks;
use crate::placement::{Placement, RpcTable, wire};
use crate::runtime::catalog::Catalog;
use crate::settings::Settings;

pub(crate) struct Endpoint {
    pub tasks: Arc<Tasks>,
    pub catalog: Arc<Catalog>,
    pub placement: Arc<dyn Placement>,
    pub settings: Arc<Settings>,
    pub transport: Arc<Transport>,
    pub rpcs: RpcTable,
}

impl Endpoint {
    /// Whether a caller is another node of this bus.
    pub fn admits(&self, pass: &[u8]) -> bool {
        self.transport.is_pass_to(self.placement.node_id(), pass)
    }

    pub async fn answer(&self, request: &[u8]) -> Vec<u8> {
        self.run(request).await.unwrap_or_else(|error| wire::encode_answer::<()>(Err(error)))
    }

    async fn run(&self, request: &[u8]) -> Result<Vec<u8>> {
        let request = wire::decode_request(request)?;
        // Nothing has been done yet, so the caller can wait for whoever serves next.
        self.ensure_current(request.revision).await.map_err(|_| Error::Moved)?;
        self.rpcs.answer(request).await
    }

    /// Makes sure that this node serves, under settings as new as the caller's.
    async fn ensure_current(&self, revision: u64) -> Result<()> {
        self.tasks.ensure_not_failed()?;
        self.placement.ensure_ownership()?;
        if revision > self.catalog.revision() {
            self.settings.follow().await?;
        }
        Ok(())
    }
}
