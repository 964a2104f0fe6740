//! An operator's controls on messages.

use std::sync::Arc;

use penstock_core::api::{Counted, Result, Skip};

use super::Bus;
use crate::base::message::StoredMessage;

impl Bus {
    /// Discards some of a subscription's unsettled messages, so that its dependents skip them. It
    /// passes over dead letters, and what a worker has. If it is interrupted, each message is either
    /// discarded or untouched.
    pub async fn skip(&self, subscription: &str, skip: &Skip) -> Result<Counted> {
        let controls = Arc::clone(&self.parts().controls);
        let (name, skip) = (subscription.to_owned(), skip.clone());
        self.change(async move { controls.skip(&name, &skip).await }).await
    }

    /// Cancels a delayed message for every subscription, those made later included. It is a
    /// conflict if the message is due, and no error if it has been cancelled before.
    pub async fn cancel(&self, message_id: &str) -> Result<()> {
        self.cancel_message(self.parts().controls.message(message_id).await?, false).await
    }

    pub(super) async fn cancel_message(&self, message: StoredMessage, dry_run: bool) -> Result<()> {
        let controls = Arc::clone(&self.parts().controls);
        self.change(async move { controls.cancel(&message, dry_run).await }).await
    }
}
