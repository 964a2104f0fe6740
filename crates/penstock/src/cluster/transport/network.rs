//! What carries a call from one node to another.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::placement::Unanswered;

/// How to reach a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeAddress {
    /// `HOST:PORT`.
    pub address: String,
    /// The pin of its certificate's key, if it speaks TLS.
    pub pin: Option<String>,
}

#[async_trait]
pub(crate) trait Network: Send + Sync + 'static {
    /// This node's address as it is now. A new certificate changes it.
    fn own_address(&self) -> NodeAddress;

    /// Gives `pass` to the other node's `NodeGate::admit`, and then `body` to its
    /// `NodeCaller::answer`. Only connecting has a time limit. Dropping the future hangs up.
    async fn call(&self, to: &NodeAddress, pass: &str, body: Vec<u8>) -> Result<Bytes, Unanswered>;
}
