//! Publishing: one message, one batch, or any number in as many batches as they need.

use std::fmt;

use http::Method;
use penstock_core::limits;
use serde::Deserialize;

use crate::request::Request;
use crate::transport::Failed;
use crate::{Client, Error, ErrorKind, Message, Published, Result};

const BODY_END: &[u8] = b"]}";

/// How far [`Client::publish_all`] got. No message after those counted here was stored.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartlyPublished {
    /// The confirmations of the first messages.
    pub published: Vec<Published>,
    /// How many messages after those were sent with no sure answer, and may be stored.
    pub in_doubt: usize,
    /// The index of the message that was refused, if one was to blame.
    pub refused: Option<usize>,
    /// The cause. Its [`index`](Error::index) is `refused`.
    pub error: Error,
}

impl fmt::Display for PartlyPublished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(index) = self.refused {
            write!(f, "messages[{index}]: ")?;
        }
        write!(f, "{} ({} published, {} in doubt)", self.error, self.published.len(), self.in_doubt)
    }
}

impl std::error::Error for PartlyPublished {}

impl From<PartlyPublished> for Error {
    fn from(partly: PartlyPublished) -> Self {
        Self::new(partly.error.kind(), partly.to_string()).with_index(partly.refused)
    }
}

impl Client {
    /// Publishes a message, and returns once it is on disk. Give it an idempotency key to have it
    /// sent again when a reply is lost.
    pub async fn publish(&self, topic: &str, message: &Message) -> Result<Published> {
        // The batch route, because HTTP headers would lose the case of the message's own.
        let results = self.publish_batch(topic, std::slice::from_ref(message)).await;
        Ok(results.map_err(|error| without_index(error).1)?.swap_remove(0))
    }

    /// Publishes messages in one request, so that a bad one refuses all. They must fit it: 10,000
    /// messages and 32 MiB.
    pub async fn publish_batch(&self, topic: &str, messages: &[Message]) -> Result<Vec<Published>> {
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        let (request, count) = fill_request(topic, messages)?;
        if count < messages.len() {
            let detail = format!("only {count} of {} messages fit in one batch", messages.len());
            return Err(Error::new(ErrorKind::TooLarge, detail));
        }
        self.send_batch(&request, count).await.map_err(|failed| failed.error)
    }

    /// Publishes any number of messages. Each batch is confirmed before the next is sent, and the
    /// first failure ends the call, so every key keeps its order. A batch that a proxy refuses as too
    /// large is sent again in halves.
    pub async fn publish_all(
        &self,
        topic: &str,
        messages: &[Message],
    ) -> Result<Vec<Published>, PartlyPublished> {
        let mut published = Vec::with_capacity(messages.len());
        let mut most = limits::BATCH_MESSAGES;
        while published.len() < messages.len() {
            let rest = &messages[published.len()..];
            let (count, results) = match fill_request(topic, &rest[..most.min(rest.len())]) {
                Ok((request, count)) => (count, self.send_batch(&request, count).await),
                Err(error) => (1, Err(Failed::certainly(error))),
            };
            match results {
                Ok(results) => published.extend(results),
                Err(failed) => {
                    let (index, error) = without_index(failed.error);
                    if error.kind() == ErrorKind::TooLarge && index.is_none() && count > 1 {
                        most = count / 2;
                        continue;
                    }
                    let index = index.or((error.kind() == ErrorKind::TooLarge).then_some(0));
                    let refused = index.filter(|at| *at < count).map(|at| published.len() + at);
                    let error = error.with_index(refused);
                    // In a cluster, the nodes that had room may have stored their part of a batch.
                    let may_be_split = error.kind() == ErrorKind::DiskFull && count > 1;
                    let in_doubt = if failed.in_doubt || may_be_split { count } else { 0 };
                    return Err(PartlyPublished { published, in_doubt, refused, error });
                }
            }
        }
        Ok(published)
    }

    pub(crate) async fn send_batch(
        &self,
        request: &Request,
        count: usize,
    ) -> Result<Vec<Published>, Failed> {
        #[derive(Deserialize)]
        struct Reply {
            results: Vec<Published>,
        }

        let Reply { results } = self.parse(&self.send(request).await?).map_err(Failed::in_doubt)?;
        if results.len() != count {
            let detail = format!("{} confirmed {} of {count} messages", self.url(), results.len());
            return Err(Failed::in_doubt(Error::unavailable(detail)));
        }
        Ok(results)
    }
}

/// A request with as many of the first messages as fit, and how many that is: at least one.
pub(crate) fn fill_request(topic: &str, messages: &[Message]) -> Result<(Request, usize)> {
    let mut body = br#"{"messages":["#.to_vec();
    let expected = messages.iter().take(limits::BATCH_MESSAGES).map(|it| it.payload().len() + 64);
    body.reserve(expected.sum::<usize>().min(limits::REQUEST_BYTES));
    let mut count = 0;
    for message in messages.iter().take(limits::BATCH_MESSAGES) {
        let before = body.len();
        if count > 0 {
            body.push(b',');
        }
        message.write_json(&mut body);
        if body.len() + BODY_END.len() > limits::REQUEST_BYTES {
            body.truncate(before);
            break;
        }
        count += 1;
    }
    if count == 0 {
        let detail = "the message does not fit in a request of 32 MiB";
        return Err(Error::new(ErrorKind::TooLarge, detail).at_entry("messages", 0));
    }
    body.extend_from_slice(BODY_END);
    let repeatable = messages[..count].iter().all(|message| message.idempotency_key.is_some());
    let request = Request::new(Method::POST, &["topics", topic, "batch"])?;
    Ok((Request { body: body.into(), repeatable, ..request }, count))
}

/// Splits `messages[7]: cause` into the index and the cause. An older server has only this text.
pub(crate) fn without_index(error: Error) -> (Option<usize>, Error) {
    let split = || {
        let (index, cause) = error.detail().strip_prefix("messages[")?.split_once(']')?;
        let cause = cause.trim_start_matches([':', '.', ' ']);
        Some((Some(index.parse().ok()?), Error::new(error.kind(), cause)))
    };
    split().unwrap_or_else(|| (error.index(), error.clone().with_index(None)))
}
