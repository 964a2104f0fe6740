//! Resending messages by their ids.

use http::Method;

use crate::request::Request;
use crate::{Client, Counted, Resend, Result};

impl Client {
    /// Delivers some retained messages to a subscription again, marked as replays. It needs no
    /// `replay_rate`. A message that waits for a backoff goes now, and one that cannot be resent is
    /// passed over. If the subscription never had one of them, that is not found, and nothing changes.
    pub async fn resend(&self, subscription: &str, resend: &Resend) -> Result<Counted> {
        resend.validate()?;
        let request = Request::new(Method::POST, &["subscriptions", subscription, "resend"])?;
        let mut request = request.json(resend)?.lengthy();
        // A second attempt would resend whatever has been acked since the first.
        request.repeatable = resend.dry_run;
        self.call(request).await
    }
}
