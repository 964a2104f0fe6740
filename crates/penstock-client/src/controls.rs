//! An operator's controls on messages.

use http::Method;

use crate::request::Request;
use crate::{Client, Counted, Result, Skip};

impl Client {
    /// Discards some of a subscription's unsettled messages, so that its dependents skip them. It
    /// passes over dead letters, and what a worker has.
    pub async fn skip(&self, subscription: &str, skip: &Skip) -> Result<Counted> {
        skip.validate()?;
        let request = Request::new(Method::POST, &["subscriptions", subscription, "skip"])?;
        let mut request = request.json(skip)?.lengthy();
        // A second attempt could take in messages that were published since the first.
        request.repeatable = skip.dry_run;
        self.call(request).await
    }

    /// Cancels a delayed message for every subscription. It is a conflict if the message is due, and
    /// no error if it has been cancelled before.
    pub async fn cancel(&self, message_id: &str) -> Result<()> {
        let request = Request::new(Method::DELETE, &["messages", message_id])?.repeatable();
        self.send(&request).await.map(drop).map_err(|failed| failed.error)
    }
}
