//! Several nodes.

use bytes::Bytes;
use penstock_core::api::{ClusterInfo, Result};

use super::Bus;

impl Bus {
    /// The nodes of this bus, and what each owns.
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        self.engine.describe_cluster().await
    }
}

/// For the server that other nodes reach this one through, and no promise.
#[doc(hidden)]
impl Bus {
    /// Whether a caller is another node of this bus.
    pub fn admits_node(&self, pass: &[u8]) -> bool {
        self.engine.admits_node(pass)
    }

    /// Answers a node that has been admitted.
    pub async fn answer_node(&self, request: Bytes) -> Vec<u8> {
        self.engine.answer_node(&request).await
    }

    /// Gives this node's partitions to the others, while it still serves.
    pub async fn hand_over(&self) {
        self.engine.hand_over().await;
    }
}
