//! A webhook's delivery log, and its test requests.

use penstock_core::api::{Attempt, AttemptFilter, Page, Paging, Result, WebhookTest};

use super::Bus;

impl Bus {
    /// A page of a webhook's delivery log, newest first. It is empty unless the webhook has a `log`.
    pub async fn attempts(
        &self,
        subscription: &str,
        filter: &AttemptFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        self.ensure_ownership()?;
        let id = self.parts().catalog.subscription(subscription)?.id;
        Ok(self.parts().attempts.list(id, filter, paging).await?)
    }

    /// Sends a webhook one signed request now, even while it is paused, and stores no message. A
    /// request that fails is not an error: the attempt says what came of it.
    pub async fn test_webhook(&self, subscription: &str, test: &WebhookTest) -> Result<Attempt> {
        self.ensure_ownership()?;
        let subscription = self.parts().catalog.subscription(subscription)?;
        Ok(self.parts().pusher.test(&subscription, test).await?)
    }
}
