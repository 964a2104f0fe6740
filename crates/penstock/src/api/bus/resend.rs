//! Resending messages by their ids.

use std::sync::Arc;

use penstock_core::api::{Counted, Resend, Result};

use super::Bus;

impl Bus {
    /// Delivers some retained messages to a subscription again, marked as replays. It needs no
    /// `replay_rate`. A message that waits for a backoff goes now, and one that cannot be resent is
    /// passed over. If the subscription never had one of them, that is not found, and nothing changes.
    pub async fn resend(&self, subscription: &str, resend: &Resend) -> Result<Counted> {
        let replays = Arc::clone(&self.parts().replays);
        let (name, resend) = (subscription.to_owned(), resend.clone());
        self.change(async move { replays.resend(&name, &resend).await }).await
    }
}
