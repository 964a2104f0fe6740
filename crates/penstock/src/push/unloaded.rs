//! Messages that a driver has no room to hold, and that are read again as they are sent.
//!
//! So receivers that hang hold no memory, however large their messages, and delay no other.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use penstock_core::api::WebhookSettings;
use penstock_core::delivery::LaneId;

use super::log::describe;
use crate::base::error::Result;
use crate::base::fair_pool::{FairPool, Permit};
use crate::base::ids::DeadLetterId;
use crate::base::message::{Delivery, StoredMessage};
use crate::base::records::AttemptRecord;
use crate::consume::Givers;
use crate::dead_letters::read;
use crate::runtime::catalog::Catalog;
use crate::webhook::Unloaded;

pub(super) struct UnloadedRequest<'a> {
    pub catalog: &'a Catalog,
    pub memory: &'a Arc<FairPool>,
    pub subscription: LaneId,
    /// Their messages are placeholders.
    pub deliveries: &'a [Delivery],
    pub bytes: usize,
    pub settings: &'a WebhookSettings,
    /// What the delivery log wants of the messages, once they have been read.
    pub described: OnceLock<Vec<AttemptRecord>>,
}

impl UnloadedRequest<'_> {
    /// `None` if its topic is gone, or its contents are lost.
    async fn read(&self, delivery: &Delivery) -> Result<Option<StoredMessage>> {
        let id = DeadLetterId { lane: self.subscription, position: delivery.position() };
        let Some(topic) = self.catalog.topic_by_id(id.position.topic) else { return Ok(None) };
        // A dead letter's copy may be a correction, or may have outlived its message in the log.
        let mut message = match read::copy(&topic.log, id).await? {
            Some(copy) => copy,
            None => topic
                .log
                .reader(id.position.partition)
                .get(&[id.position.sequence])
                .await?
                .detached(),
        };
        let givers = Givers::before(self.catalog, self.subscription);
        message.results = givers.results_of(&topic.log, id.position).await?;
        Ok(Some(message).filter(|it| !it.batch.is_placeholder()))
    }
}

#[async_trait]
impl Unloaded for UnloadedRequest<'_> {
    async fn load(&self) -> Option<(Vec<Delivery>, Permit)> {
        let permit = Arc::clone(self.memory).take(self.subscription, self.bytes).await;
        let mut loaded = Vec::with_capacity(self.deliveries.len());
        for delivery in self.deliveries {
            let read = self.read(delivery).await;
            let read = read.inspect_err(|error| tracing::warn!("cannot deliver: {error}"));
            let message = read.ok()??.keeping_headers(|name| self.settings.forwards(name));
            loaded.push(Delivery { message, ..delivery.clone() });
        }
        if self.settings.log.is_some() {
            self.described.get_or_init(|| describe(&loaded));
        }
        Some((loaded, permit))
    }
}
