//! Sources, and the requests that they receive.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use penstock_core::api::{Page, Paging, Received, Result, SourceInfo, SourceSettings};

use super::Bus;

/// A source checks the signatures of another service's webhooks, and publishes them to a topic.
impl Bus {
    /// Creates a source, or replaces its settings.
    pub async fn put_source(&self, name: &str, settings: SourceSettings) -> Result<SourceInfo> {
        Ok(self.edit_source(name, |_| Ok(settings)).await?.0)
    }

    /// As [`Bus::edit_topic`], for a source. `edit` is given the secrets themselves.
    pub async fn edit_source(
        &self,
        name: &str,
        edit: impl FnOnce(Option<SourceSettings>) -> Result<SourceSettings> + Send + 'static,
    ) -> Result<(SourceInfo, bool)> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let if_match = self.if_match.clone();
        let (source, created) =
            self.change(async move { changes.edit_source(&name, &if_match, edit).await }).await?;
        Ok((self.parts().stats.describe_source(source).await, created))
    }

    /// A source's settings and stats.
    pub async fn source(&self, name: &str) -> Result<SourceInfo> {
        Ok(self.parts().stats.describe_source(self.parts().catalog.source(name)?).await)
    }

    /// Lists sources by name.
    pub async fn sources(&self, paging: &Paging) -> Result<Page<SourceInfo>> {
        let page = self.parts().catalog.source_page(paging)?;
        Ok(Page::new(self.parts().stats.describe_sources(&page.items).await, page.next))
    }

    /// Deletes a source. What it has published stays.
    pub async fn delete_source(&self, name: &str) -> Result<()> {
        let changes = Arc::clone(&self.parts().settings);
        let name = name.to_owned();
        let if_match = self.if_match.clone();
        self.change(async move { changes.delete_source(&name, &if_match).await }).await
    }

    /// Checks a request that a program's own server has read, and publishes its body. `headers` are
    /// names and values, and `body` must be the bytes as they arrived. A signature that is missing,
    /// wrong or old is [`Unauthenticated`](crate::ErrorKind::Unauthenticated).
    pub async fn receive(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Result<Received> {
        let body = stream::iter([Ok(body.into())]);
        Ok(self.parts().ingest.receive(source, headers, body).await?)
    }
}
