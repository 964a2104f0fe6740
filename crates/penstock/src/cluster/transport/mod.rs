//! How one node reaches another, and knows that a caller is one.
//!
//! A node calls through a [`Network`], which in a real bus is [`http`]. The other node's server
//! passes the call to its [`Endpoint`]. What the bytes mean is [`wire`](crate::placement::wire)'s
//! business.

mod endpoint;
mod http;
mod network;
mod node;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use ring::hmac;

pub(crate) use self::http::HttpNetwork;
pub(crate) use endpoint::Endpoint;
pub(crate) use network::{Network, NodeAddress};
pub use node::Node;

use crate::base::seal::{Key, Sealer};
use crate::placement::Unanswered;
use crate::store::roster::NodeId;

/// The label that a node's address is sealed with in the roster.
const ADDRESS_PLACE: &[u8] = b"card";

pub(crate) struct Transport {
    network: Arc<dyn Network>,
    addresses: Sealer,
    passes: hmac::Key,
}

impl Transport {
    pub(super) fn new(network: Arc<dyn Network>, key: Key) -> Self {
        let sealer = Sealer::new(key);
        Self { network, addresses: sealer.derive("cards"), passes: sealer.signing_key("passes") }
    }

    pub(super) fn own_address(&self) -> NodeAddress {
        self.network.own_address()
    }

    /// An address holds the pin that its node is trusted by, so the database must not forge one.
    pub(super) fn seal_address(&self, address: &NodeAddress) -> Bytes {
        let json = serde_json::to_vec(address).expect("an address is plain data");
        self.addresses.seal(ADDRESS_PLACE, &json).into()
    }

    /// `None` means that it was sealed with another master key.
    pub(super) fn open_address(&self, sealed: &[u8]) -> Option<NodeAddress> {
        serde_json::from_slice(&self.addresses.open(ADDRESS_PLACE, sealed).ok()?).ok()
    }

    /// Calls a node with a pass that is of no use at any other, or after that node joins again.
    pub(super) async fn call(
        &self,
        node: NodeId,
        address: &NodeAddress,
        request: Vec<u8>,
    ) -> Result<Bytes, Unanswered> {
        let pass = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.passes, &node.to_be_bytes()));
        self.network.call(address, &pass, request).await
    }

    fn is_pass_to(&self, node: NodeId, pass: &[u8]) -> bool {
        let tag = BASE64_URL_SAFE_NO_PAD.decode(pass);
        tag.is_ok_and(|tag| hmac::verify(&self.passes, &node.to_be_bytes(), &tag).is_ok())
    }
}
