//! Several nodes.

use penstock_core::api::{ClusterInfo, Error, ErrorKind, Result};

use super::Bus;
use crate::engine::AnswerNode;

impl Bus {
    /// The nodes of this bus, and what each owns.
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        Ok(self.parts().stats.describe_cluster().await?)
    }

    /// Gives this node's partitions to the others, while it still serves.
    #[doc(hidden)]
    pub async fn hand_over(&self) {
        self.engine.role.hand_over().await;
    }

    /// Fails while this node may have missed a change that another made, such as a revocation.
    pub(super) fn ensure_ownership(&self) -> Result<()> {
        Ok(self.parts().placement.ensure_ownership()?)
    }
}

/// All that the route by which nodes call each other is given of the bus.
#[derive(Clone)]
pub struct NodeGate(Bus);

/// Another node of this bus, which has shown its pass.
pub struct NodeCaller<'a>(&'a dyn AnswerNode);

impl NodeGate {
    /// A gate for the other nodes of this bus. If it has none, nobody is admitted.
    pub fn new(bus: &Bus) -> Self {
        Self(bus.clone())
    }

    /// Refuses whoever is not another node of this bus.
    pub fn admit(&self, pass: Option<&[u8]>) -> Result<NodeCaller<'_>> {
        if let Some(node) = pass.and_then(|pass| self.0.engine.role.admit_node(pass)) {
            return Ok(NodeCaller(node));
        }
        Err(Error::new(ErrorKind::Unauthenticated, "this is only for the other nodes of this bus"))
    }
}

impl NodeCaller<'_> {
    /// Answers its call.
    pub async fn answer(&self, request: &[u8]) -> Vec<u8> {
        self.0.answer(request).await
    }
}
