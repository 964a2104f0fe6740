//! How one node calls another.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// How to reach a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Card {
    /// `HOST:PORT`.
    pub address: String,
    /// The pin of its certificate's key, if it speaks TLS.
    pub pin: Option<String>,
}

/// Why a call has no answer, in words.
#[derive(Debug, Clone)]
pub(crate) enum Unanswered {
    /// The other node certainly did not act on it.
    NotRun(String),
    /// It may have.
    Unknown(String),
}

#[async_trait]
pub(crate) trait Network: Send + Sync + 'static {
    /// This node's card as it is now. A new certificate changes it.
    fn card(&self) -> Card;

    /// Gives `pass` to the other node's `NodeGate::admit`, and then `body` to its
    /// `NodeCaller::answer`. Only connecting has a time limit. Dropping the future hangs up.
    async fn call(&self, to: &Card, pass: &str, body: Vec<u8>) -> Result<Bytes, Unanswered>;
}
