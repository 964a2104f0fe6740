//! What a server needs so that the requests that it is still reading count against the budget.

use penstock_core::api::{Error, Message, Published, Result};

use super::Bus;
use crate::engine::{Purpose, Reservation, Shape};

/// For the server, and no promise.
#[doc(hidden)]
impl Bus {
    pub async fn readings(&self) -> Result<crate::Readings> {
        self.engine.readings().await
    }

    pub async fn reserve(
        &self,
        held: &mut Reservation,
        purpose: Purpose,
        bytes: usize,
    ) -> Result<()> {
        self.engine.intake.reserve(held, purpose, bytes).await
    }

    pub async fn publish_reserved(
        &self,
        topic: &str,
        message: Message,
        memory: Option<Reservation>,
    ) -> Result<Published> {
        let published =
            self.engine.publish(topic, vec![message], Shape::Single, memory).await?.pop();
        published.ok_or_else(|| Error::unavailable("the writer gave no result"))
    }

    pub async fn publish_batch_reserved(
        &self,
        topic: &str,
        messages: Vec<Message>,
        memory: Reservation,
    ) -> Result<Vec<Published>> {
        self.engine.publish(topic, messages, Shape::Batch, Some(memory)).await
    }
}
