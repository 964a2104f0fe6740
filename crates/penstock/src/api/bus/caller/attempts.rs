//! A webhook's delivery log, and its test requests.

use std::fmt::Display;

use penstock_core::access::Operation;
use penstock_core::api::{Attempt, AttemptFilter, Page, Paging, Result, WebhookTest};

use super::Caller;

impl<R: Display> Caller<R> {
    /// A page of a webhook's delivery log.
    pub async fn attempts(
        &self,
        subscription: &str,
        filter: &AttemptFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        let work = || self.bus.attempts(subscription, filter, paging);
        self.run(Operation::ListAttempts, subscription, work).await
    }

    /// Sends a webhook a test request.
    pub async fn test_webhook(&self, subscription: &str, test: &WebhookTest) -> Result<Attempt> {
        let work = || async {
            // A test is outside the webhook's `rate`. It takes no turn, since it holds no lock.
            if let Some(token) = self.customers_token() {
                token.allowance.spend()?;
            }
            self.bus.test_webhook(subscription, test).await
        };
        self.run(Operation::TestWebhook, subscription, work).await
    }
}
