//! Receiving a provider's webhook at a source.
//!
//! A request needs no token, so until its signature has been checked it gets as little as can be: no
//! call to a store or another node, no line in a log, and none of the memory that the API uses.
//!
//! | File | Job |
//! |---|---|
//! | `signature` | Reads and checks each provider's signature |
//! | `body` | Reads the body, within a share of memory and a deadline |
//! | `event` | Makes the message |

mod body;
mod event;
mod signature;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::Stream;
use penstock_core::api::{self, ErrorKind, Received, SourceRequests};

pub(crate) use body::Bodies;

use event::Event;
use signature::{Claim, Headers, Refusal};

use crate::base::error::{Error, Result};
use crate::publish::{Publisher, Shape};
use crate::runtime::source::Source;

pub(crate) struct Ingest {
    pub publisher: Arc<Publisher>,
    pub bodies: Bodies,
}

/// Why a request was not accepted.
enum Failure {
    Refused(Refusal),
    Other(Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Ingest {
    /// `body` is not polled if the name or the headers are enough to refuse the request.
    pub async fn receive(
        &self,
        name: &str,
        headers: &[(&str, &str)],
        body: impl Stream<Item = api::Result<Bytes>>,
    ) -> Result<Received> {
        let Publisher { catalog, router, stats, .. } = &*self.publisher;
        // A node that has lost touch may not know of a new source, or that a secret was withdrawn.
        router.placement.ensure_ownership()?;
        let Ok(source) = catalog.source(name) else {
            stats.unknown_source_requests.fetch_add(1, Ordering::Relaxed);
            return Err(Error::not_found("source", name));
        };
        let outcome = self.take_in(&source, Headers(headers), body).await;
        *counter(&mut source.requests.lock(), &outcome) += 1;
        outcome.map_err(|failure| match failure {
            Failure::Refused(Refusal::Signature(detail) | Refusal::Stale(detail)) => {
                Error::new(ErrorKind::Unauthenticated, detail)
            }
            Failure::Other(error) => error,
        })
    }

    async fn take_in(
        &self,
        source: &Source,
        headers: Headers<'_>,
        body: impl Stream<Item = api::Result<Bytes>>,
    ) -> Result<Received, Failure> {
        let Publisher { catalog, services, .. } = &*self.publisher;
        let arrived_ms = services.clock.wall_ms();
        Claim::read(source.record.settings.verify, headers, arrived_ms)?;
        let (body, _memory) = self.bodies.read(source.record.id, headers, body).await?;

        // The source may have been changed or deleted while the body was on its way.
        let source = catalog.source(&source.record.name)?;
        let claim = Claim::read(source.record.settings.verify, headers, arrived_ms)?;
        claim.check(&source.keys, &body)?;
        let event = Event::new(&source.record, headers, claim.signed_id, &body);
        if let Some(challenge) = event.challenge() {
            return Ok(Received::Challenge(challenge));
        }
        let stored = self.store(&source.record.settings.topic, &event).await;
        stored.map_err(|error| match error.kind() {
            // A 404 would say that the URL is wrong, and the event is worth sending again.
            ErrorKind::NotFound => Error::unavailable("the source's topic does not exist").into(),
            _ => error.into(),
        })
    }

    async fn store(&self, topic: &str, event: &Event<'_>) -> Result<Received> {
        let config = self.publisher.catalog.topic(topic)?.config();
        let messages = vec![event.to_message(&config.record)?];
        let published = self.publisher.publish(topic, messages, Shape::Single, None).await?.pop();
        published
            .map(Received::Stored)
            .ok_or_else(|| Error::unavailable("the writer gave no result"))
    }
}

fn counter<'a>(counts: &'a mut SourceRequests, outcome: &Result<Received, Failure>) -> &'a mut u64 {
    match outcome {
        Ok(Received::Stored(published)) if published.duplicate => &mut counts.duplicate,
        Ok(_) => &mut counts.accepted,
        Err(Failure::Refused(Refusal::Signature(_))) => &mut counts.bad_signature,
        Err(Failure::Refused(Refusal::Stale(_))) => &mut counts.stale,
        Err(Failure::Other(error)) => match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::TooLarge | ErrorKind::SchemaViolation => {
                &mut counts.invalid
            }
            _ => &mut counts.failed,
        },
    }
}
