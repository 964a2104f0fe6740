//! Several topics and subscriptions, saved together.

use http::Method;

use crate::request::Request;
use crate::{Applied, Client, Manifest, Result};

impl Client {
    /// Creates or replaces a manifest's topics, subscriptions and sources, once all of them have
    /// been checked. It deletes nothing without `prune`, and is safe to repeat. An error about one of
    /// them begins with `topic NAME: `, `subscription NAME: ` or `source NAME: `.
    pub async fn apply(&self, manifest: &Manifest) -> Result<Applied> {
        let request = Request::new(Method::POST, &["apply"])?.json(&manifest.to_brief_json())?;
        self.call(request.repeatable().lengthy()).await
    }

    /// The settings of all that the token may inspect, as a manifest that would change nothing. It
    /// has no signing secret, and a webhook's header values and a source's secrets are redacted.
    pub async fn export(&self) -> Result<Manifest> {
        self.call(Request::new(Method::GET, &["export"])?).await
    }
}
