//! Sources, and the requests that they receive.

use std::fmt::Display;

use bytes::Bytes;
use futures_util::Stream;
use penstock_core::access::Operation;
use penstock_core::api::{Error, Page, Paging, Received, Result, SourceInfo, SourceSettings};

use super::{Caller, NO_NAME};

impl<R: Display> Caller<R> {
    /// Lists sources.
    pub async fn sources(&self, paging: &Paging) -> Result<Page<SourceInfo>> {
        self.run(Operation::ListSources, NO_NAME, || self.bus.sources(paging)).await
    }

    /// A source's settings and stats.
    pub async fn source(&self, name: &str) -> Result<SourceInfo> {
        self.run(Operation::GetSource, NO_NAME, || self.bus.source(name)).await
    }

    /// Creates or changes a source, and says whether it was created.
    pub async fn edit_source(
        &self,
        name: &str,
        edit: impl FnOnce(Option<SourceSettings>) -> Result<SourceSettings> + Send + 'static,
    ) -> Result<(SourceInfo, bool)> {
        self.run(Operation::EditSource, NO_NAME, || self.bus.edit_source(name, edit)).await
    }

    /// Deletes a source.
    pub async fn delete_source(&self, name: &str) -> Result<()> {
        self.run(Operation::DeleteSource, NO_NAME, || self.bus.delete_source(name)).await
    }

    /// Receives a provider's request, whose signature stands in for a token. A refusal is counted
    /// and makes no event, since anybody can cause one.
    pub async fn receive(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        body: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Received> {
        let received = self.bus.parts().ingest.receive(source, headers, body).await;
        received.map_err(Error::from).map_err(|error| error.redacted().unwrap_or(error))
    }
}
