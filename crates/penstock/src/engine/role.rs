//! What differs between a bus's only node and one node of several, as it opens and closes.

use async_trait::async_trait;

use crate::base::error::Result;

#[async_trait]
pub(crate) trait Role: Send + Sync {
    /// Loads what is stored, and starts the tasks that own partitions.
    async fn start(&self) -> Result<()>;

    /// Gives this node's partitions to any others, while it still serves.
    async fn hand_over(&self) {}

    /// Whether it has begun to do that.
    fn is_leaving(&self) -> bool {
        false
    }

    /// Frees what this node still owns, once its tasks have ended.
    async fn leave(&self) {}

    /// What answers a caller, if its pass shows it to be another node of this bus.
    fn admit_node(&self, _pass: &[u8]) -> Option<&dyn AnswerNode> {
        None
    }
}

#[async_trait]
pub(crate) trait AnswerNode: Send + Sync {
    async fn answer(&self, request: &[u8]) -> Vec<u8>;
}
