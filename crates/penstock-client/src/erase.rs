//! Erasing messages.

use http::Method;

use crate::request::Request;
use crate::{Client, Counted, Erase, Result};

impl Client {
    /// Erases some of a topic's messages for good, with their dead letters, failures and results.
    /// If it fails, the same call finishes the job.
    pub async fn erase(&self, topic: &str, erase: &Erase) -> Result<Counted> {
        erase.validate()?;
        let request = Request::new(Method::POST, &["topics", topic, "erase"])?;
        let mut request = request.json(erase)?.lengthy();
        // A second attempt could take in messages that were published since the first.
        request.repeatable = erase.dry_run;
        self.call(request).await
    }
}
