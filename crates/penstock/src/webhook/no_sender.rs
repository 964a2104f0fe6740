//! Takes the sender's place when the `webhooks` feature is off. Stored webhooks load, and wait.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use penstock_core::api::{Error, Result, WebhookSettings};

use super::{Egress, Exchange, Outcome, Sending, Signer, Unloaded};
use crate::base::message::Delivery;

const MISSING: &str = "a webhook or notify_url needs the `webhooks` feature of the penstock crate";

pub(crate) struct Endpoint;

impl Endpoint {
    pub fn new(_: &WebhookSettings, _: &Arc<Egress>) -> Result<Self> {
        Ok(Self)
    }

    pub fn for_notices(_: &str, _: &Arc<Egress>) -> Result<Self> {
        Ok(Self)
    }

    pub fn batch_size(&self) -> usize {
        1
    }

    pub(super) async fn vet(&self, _: &str) -> Result<()> {
        Err(Error::invalid(MISSING))
    }

    pub async fn deliver(&self, _: &[Delivery], _: Sending<'_>) -> Exchange {
        Outcome::Unreachable { reason: MISSING.to_owned() }.into()
    }

    pub async fn deliver_unloaded(&self, _: &dyn Unloaded, _: Sending<'_>) -> Exchange {
        Outcome::Unreachable { reason: MISSING.to_owned() }.into()
    }

    pub async fn notify(&self, _: &str, _: Bytes, _: &Signer, _: Duration) -> Outcome {
        Outcome::Unreachable { reason: MISSING.to_owned() }
    }
}
