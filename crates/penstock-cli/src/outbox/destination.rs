//! The bus that rows go to.

use std::time::Duration;

use penstock::{Bus, Error, Message, Published};
use penstock_client::{Client, Setback};

/// As long as a client waits.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Destination {
    Remote(Client),
    Local(Bus),
}

impl Destination {
    /// Makes one attempt, which may confirm only the first messages.
    pub async fn offer(
        &self,
        topic: &str,
        messages: &[Message],
    ) -> Result<Vec<Published>, Setback> {
        match self {
            Self::Remote(client) => client.offer(topic, messages).await,
            Self::Local(bus) => {
                let publish = bus.publish_batch(topic, messages.to_vec());
                let published = tokio::time::timeout(TIMEOUT, publish).await;
                let late = |_| Err(Error::unavailable("the bus did not store a batch in time"));
                published.unwrap_or_else(late).map_err(|it| Setback::of_bus(it, messages.len()))
            }
        }
    }
}
