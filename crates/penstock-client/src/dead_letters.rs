//! Dead letters.

use http::Method;
use serde::Serialize;

use crate::request::Request;
use crate::{
    Cause, Client, Counted, DeadLetter, DeadLetterFilter, Error, Page, Paging, RawJson, Result,
    StoredMessage,
};

/// What an action has beside its filter.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Extra<'a> {
    To(&'a str),
    Payload(&'a RawJson),
    Result(&'a RawJson),
}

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
            .query("category", filter.category)
            .query("cause", filter.cause.as_ref())
            .query("key", filter.key.as_ref());
        self.call(request.paged(paging)).await
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<DeadLetter<StoredMessage>> {
        self.call(Request::new(Method::GET, &["dead-letters", id])?).await
    }

    /// Gives dead letters back to their subscriptions with fresh attempts, and returns how many.
    pub async fn retry_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.act("retry", filter, None).await
    }

    /// Retries the one dead letter in the filter's `ids` with a corrected payload, which only its own
    /// subscription gets.
    pub async fn retry_dead_letter_with(
        &self,
        filter: &DeadLetterFilter,
        payload: &RawJson,
    ) -> Result<u64> {
        self.act("retry", filter, Some(Extra::Payload(payload))).await
    }

    /// Resolves the one dead letter in the filter's `ids`, with a result for its dependents.
    pub async fn resolve_dead_letter_with(
        &self,
        filter: &DeadLetterFilter,
        result: &RawJson,
    ) -> Result<u64> {
        self.act("resolve", filter, Some(Extra::Result(result))).await
    }

    /// Counts dead letters as acked, having been handled by other means, and returns how many.
    pub async fn resolve_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.act("resolve", filter, None).await
    }

    /// Drops dead letters, and returns how many.
    pub async fn discard_dead_letters(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.act("discard", filter, None).await
    }

    /// Publishes dead letters to the topic `to` and drops them, and returns how many.
    pub async fn redirect_dead_letters(&self, filter: &DeadLetterFilter, to: &str) -> Result<u64> {
        self.act("redirect", filter, Some(Extra::To(to))).await
    }

    /// A page of the causes of dead letters, the commonest first.
    pub async fn causes(&self, subscription: Option<&str>, paging: &Paging) -> Result<Page<Cause>> {
        let request = Request::new(Method::GET, &["dead-letters", "causes"])?;
        self.call(request.query("subscription", subscription).paged(paging)).await
    }

    async fn act(
        &self,
        action: &str,
        filter: &DeadLetterFilter,
        extra: Option<Extra<'_>>,
    ) -> Result<u64> {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            filter: &'a DeadLetterFilter,
            #[serde(flatten)]
            extra: Option<Extra<'a>>,
        }

        let request = Request::new(Method::POST, &["dead-letters", action])?;
        let mut request = request.json(&Body { filter, extra })?.lengthy();
        // A second attempt could take in entries that the first had set free to fail.
        request.repeatable = filter.dry_run;
        Ok(self.call::<Counted>(request).await?.count)
    }
}
