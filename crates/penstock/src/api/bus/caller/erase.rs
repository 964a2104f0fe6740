//! Erasing messages.

use std::fmt::Display;

use penstock_core::access::Operation;
use penstock_core::api::{Counted, Erase, Result};

use super::Caller;

impl<R: Display> Caller<R> {
    /// Erases some of a topic's messages for good.
    pub async fn erase(&self, topic: &str, erase: &Erase) -> Result<Counted> {
        self.run(Operation::Erase, topic, || self.bus.erase(topic, erase)).await
    }
}
