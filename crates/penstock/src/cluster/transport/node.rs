//! How a node describes itself.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use http::uri::Authority;
use penstock_core::api::{Error, Result};
use penstock_core::limits::quote;

use super::network::NodeAddress;

/// One node of a bus in PostgreSQL. Other nodes call it through the `Server` of the crate
/// `penstock-server`, which must serve its bus at the address given.
#[derive(Clone)]
pub struct Node {
    address: String,
    pin: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    pub(crate) scratch_folder: PathBuf,
}

impl Node {
    /// A node that the others reach at `HOST:PORT`.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), pin: None, scratch_folder: std::env::temp_dir() }
    }

    /// Says that it speaks TLS. `pin` returns the pin of its certificate's key, and is called
    /// several times a second, so that the certificate can change.
    #[must_use]
    pub fn tls(mut self, pin: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.pin = Some(Arc::new(pin));
        self
    }

    /// Where its temporary files go: the system's folder for them by default.
    #[must_use]
    pub fn scratch_folder(mut self, path: impl Into<PathBuf>) -> Self {
        self.scratch_folder = path.into();
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let is_whole =
            |it: Authority| !it.host().is_empty() && it.port_u16().is_some_and(|it| it > 0);
        let is_wildcard = self.address.parse().is_ok_and(|it: SocketAddr| it.ip().is_unspecified());
        if is_wildcard || self.address.contains('@') || !self.address.parse().is_ok_and(is_whole) {
            return Err(Error::invalid(format!(
                "other nodes cannot reach {}: advertise a HOST:PORT such as 10.0.0.5:7411",
                quote(&self.address)
            )));
        }
        Ok(())
    }

    pub(super) fn address(&self) -> NodeAddress {
        NodeAddress { address: self.address.clone(), pin: self.pin.as_ref().map(|pin| pin()) }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("address", &self.address).finish_non_exhaustive()
    }
}
