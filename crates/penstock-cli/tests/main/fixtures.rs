//! The topic `orders` and the subscription `s`, which most tests begin with.

use std::time::Duration;

use penstock_client::{
    Delivery, Message, Pull, RetrySettings, Settle, SubscriptionSettings, TopicSettings,
};

use crate::harness::Server;

/// Settings for a subscription to `orders` that retries at once, three times in all.
pub fn quick() -> SubscriptionSettings {
    let retry = RetrySettings::default().max_attempts(3).initial_backoff(Duration::from_millis(1));
    SubscriptionSettings::new(["orders"]).retry(retry)
}

impl Server {
    pub async fn with_orders(self, settings: SubscriptionSettings) -> Self {
        self.client.create_topic("orders", &TopicSettings::default()).await.unwrap();
        self.client.create_subscription("s", &settings).await.unwrap();
        self
    }

    /// Publishes the numbers from 0 to below `count`, and returns their ids.
    pub async fn publish_numbers(&self, count: u32, key: Option<&str>) -> Vec<String> {
        let mut messages: Vec<_> = (0..count).map(|n| Message::json(&n).unwrap()).collect();
        messages.iter_mut().for_each(|message| message.key = key.map(str::to_owned));
        let published = self.client.publish_all("orders", &messages).await.unwrap();
        published.into_iter().map(|one| one.id).collect()
    }

    /// Pulls and acks exactly `count` messages of `s`.
    pub async fn take(&self, count: usize) -> Vec<Delivery> {
        let mut taken = Vec::new();
        while taken.len() < count {
            let pull = Pull::default().max((count - taken.len()).min(10_000));
            let pulled = self.client.pull("s", &pull).await.unwrap().messages;
            assert!(!pulled.is_empty(), "only {} of {count} came", taken.len());
            let acks = pulled.iter().fold(Settle::default(), |acks, one| acks.ack(&one.receipt));
            assert_eq!(self.client.settle("s", &acks).await.unwrap().applied, pulled.len());
            taken.extend(pulled);
        }
        taken
    }

    /// How many messages `orders` has had. Unlike its stats, this does not lag.
    pub async fn stored(&self) -> u64 {
        self.client.checkpoints("s").await.unwrap().iter().map(|partition| partition.head).sum()
    }
}

pub fn payloads(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|one| std::str::from_utf8(one.message.payload()).unwrap()).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
