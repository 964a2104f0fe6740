//! A webhook's delivery log, and its test requests.

use http::Method;

use crate::request::Request;
use crate::{Attempt, AttemptFilter, Client, Page, Paging, Result, WebhookTest};

impl Client {
    /// A page of a webhook's delivery log, newest first. It is empty unless the webhook has a `log`.
    pub async fn attempts(
        &self,
        subscription: &str,
        filter: &AttemptFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        let request = Request::new(Method::GET, &["subscriptions", subscription, "attempts"])?
            .query("since", filter.since)
            .query("until", filter.until)
            .query("message", filter.message.as_ref())
            .query("ok", filter.ok);
        self.call(request.paged(paging)).await
    }

    /// Sends a webhook one signed request now, even while it is paused, and stores no message. A
    /// request that fails is not an error: the attempt says what came of it.
    pub async fn test_webhook(&self, subscription: &str, test: &WebhookTest) -> Result<Attempt> {
        let request = Request::new(Method::POST, &["subscriptions", subscription, "test"])?;
        self.call(request.json(test)?.lengthy()).await
    }
}
