//! Dead letters.

use http::Method;
use serde::Deserialize;

use crate::request::Request;
use crate::{Client, DeadLetter, DeadLetterFilter, Error, Page, Paging, Result, StoredMessage};

impl Client {
    /// A page of the dead letters that pass a filter, oldest first. The filter may not set `ids`.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        paging: &Paging,
    ) -> Result<Page<DeadLetter<StoredMessage>>> {
        if filter.ids.is_some() {
            return Err(Error::invalid("a list cannot be filtered by ids: get each by its id"));
        }
        let request = Request::new(Method::GET, &["dead-letters"])?
            .query("subscription", filter.subscription.as_ref())
            .query("topic", filter.topic.as_ref())
            .query("category", filter.category);
        self.call(request.paged(paging)).await
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        self.call(Request::new(Method::GET, &["dead-letters", id])?).await
    }

    /// Gives dead letters back to their subscriptions with fresh attempts, and returns how many.
    pub async fn retry_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.act("retry", filter).await
    }

    /// Counts dead letters as acked, having been handled by other means, and returns how many.
    pub async fn resolve_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.act("resolve", filter).await
    }

    /// Drops dead letters, and returns how many.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.act("discard", filter).await
    }

    /// Not repeatable: a second attempt could take in entries that the first had set free to fail.
    async fn act(&self, action: &str, filter: &DeadLetterFilter) -> Result<u64> {
        #[derive(Deserialize)]
        struct Counted {
            count: u64,
        }

        let request = Request::new(Method::POST, &["dead-letters", action])?.json(filter)?;
        Ok(self.call::<Counted>(request).await?.count)
    }
}
