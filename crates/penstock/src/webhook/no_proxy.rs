//! Takes the proxy's place when the `webhooks` feature is off, and nothing is sent.

use penstock_core::api::Result;

pub(super) struct Proxy;

impl Proxy {
    pub fn parse(_: &str) -> Result<Self> {
        Ok(Self)
    }
}
