//! One endpoint: its settings, parsed, and its connections.

mod cloudevent;
mod connector;
mod feeder;
mod format;
mod pool;
mod reply;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use penstock_core::api::{Error, ErrorKind, Result, WebhookFormat, WebhookSettings};
use tokio::time::{Instant, timeout_at};

use super::{Outcome, Signer, TargetGuard, Unloaded};
use crate::base::message::Delivery;
use crate::outbound::{Body, Connection};
use connector::{CONNECT_TIME, Connector};
use feeder::{Feeder, Source};
use format::Content;
use pool::EndpointPool;
use tls::Tls;
use url::Url;

/// A peer may close an idle connection just as a request is written to it. That shows within a
/// round trip; a later failure is the request's own.
const CLOSING_RACE: Duration = Duration::from_secs(1);

const AGENT: &str = concat!("Penstock/", env!("CARGO_PKG_VERSION"));
const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

pub(crate) struct Endpoint {
    connector: Connector,
    pool: Arc<EndpointPool>,
    /// The URL's path and query.
    target: Uri,
    /// What every request has.
    headers: HeaderMap,
    format: WebhookFormat,
    batch_size: usize,
    keeps_result: bool,
    vetting: Vetting,
}

/// How far saving an endpoint goes to check it.
#[derive(Clone, Copy)]
enum Vetting {
    /// Judges an address that is written in the URL.
    Offline,
    /// Also judges a name's addresses, if it has any yet.
    Resolve,
    Connect,
}

#[derive(Clone, Copy)]
enum Outgoing<'a> {
    Loaded(Content<'a>),
    Unloaded(&'a Source<'a>),
}

impl Endpoint {
    /// This does not ask the guard, so that a stored webhook loads whatever is allowed now.
    pub fn new(settings: &WebhookSettings, guard: &TargetGuard) -> Result<Self> {
        let vetting = if settings.check_reachable { Vetting::Connect } else { Vetting::Offline };
        Self::build(Url::parse("webhook.url", &settings.url)?, settings, guard, vetting)
    }

    pub fn for_notices(url: &str, guard: &TargetGuard) -> Result<Self> {
        let url = Url::parse("notify_url", url)?;
        Self::build(url, &WebhookSettings::default(), guard, Vetting::Resolve)
    }

    fn build(
        url: Url,
        settings: &WebhookSettings,
        guard: &TargetGuard,
        vetting: Vetting,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(HOST, format::plain(url.authority.clone()));
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        for (name, value) in &settings.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let invalid = || Error::invalid(format!("webhook.headers: {name:?} cannot be sent"));
            let (name, mut value) = header.ok_or_else(invalid)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let (target, tls) = (url.target.clone(), Tls::new(&url, settings)?);
        Ok(Self {
            connector: Connector::new(url, tls, guard.clone()),
            pool: Arc::default(),
            target,
            headers,
            format: settings.format,
            batch_size: settings.batch as usize,
            keeps_result: settings.keep_result,
            vetting,
        })
    }

    /// The most messages that [`Self::deliver`] takes.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Checks that it may be saved.
    pub(super) async fn vet(&self) -> Result<()> {
        let checked = match self.vetting {
            Vetting::Offline => self.connector.check_literal(),
            Vetting::Resolve => self.connector.check_resolved().await,
            Vetting::Connect => self.warm().await,
        };
        checked.map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::EndpointUnreachable => " (check_reachable: false saves it anyway)",
                _ => "",
            };
            Error::new(error.kind(), format!("{}: {error}{advice}", self.connector.setting()))
        })
    }

    /// Connects, and keeps the connection for the first delivery. It sends no request.
    pub async fn warm(&self) -> Result<()> {
        self.pool.put(self.connector.connect(Instant::now() + CONNECT_TIME).await?);
        Ok(())
    }

    /// Sends from one to [`Self::batch_size`] messages in one request.
    pub async fn deliver(
        &self,
        deliveries: &[Delivery],
        signer: &Signer,
        timeout: Duration,
    ) -> Outcome {
        self.send(Outgoing::Loaded(Content::of(self.format, deliveries)), signer, timeout).await
    }

    /// The same, for messages that are loaded only while the receiver reads them.
    pub async fn deliver_unloaded(
        &self,
        messages: &dyn Unloaded,
        signer: &Signer,
        timeout: Duration,
    ) -> Outcome {
        let source = Source::new(messages);
        // The receiver is not to blame for the bus's own wait for memory.
        match self.send(Outgoing::Unloaded(&source), signer, timeout).await {
            Outcome::TimedOut if source.waited() > timeout / 4 => Outcome::Abandoned,
            Outcome::Unreachable { .. } | Outcome::Broken { .. }
                if source.waited() > CLOSING_RACE =>
            {
                Outcome::Abandoned
            }
            outcome => outcome,
        }
    }

    /// Sends a JSON document, with `id` as its `webhook-id`.
    pub async fn notify(
        &self,
        id: &str,
        json: Bytes,
        signer: &Signer,
        timeout: Duration,
    ) -> Outcome {
        self.send(Outgoing::Loaded(Content::Notice { id, json: &json }), signer, timeout).await
    }

    async fn send(&self, outgoing: Outgoing<'_>, signer: &Signer, timeout: Duration) -> Outcome {
        let deadline = Instant::now() + timeout;
        // Why a request that may have been sent, on a pooled connection, failed.
        let mut lost = None;
        loop {
            let pooled = if lost.is_none() { self.pool.take() } else { None };
            let is_pooled = pooled.is_some();
            let mut connection = match pooled {
                Some(connection) => connection,
                // Boxed, since a TLS handshake would make every request's future large.
                None => match Box::pin(self.connector.connect(deadline)).await {
                    Ok(connection) => connection,
                    Err(error) => {
                        return lost.unwrap_or(Outcome::Unreachable { reason: error.to_string() });
                    }
                },
            };
            let sent_at = Instant::now();
            let replied = match outgoing {
                Outgoing::Loaded(content) => {
                    let request = self.request(content, signer).map(|it| Body::Left(Full::new(it)));
                    timeout_at(deadline, connection.sender.try_send_request(request))
                        .await
                        .map(Some)
                }
                Outgoing::Unloaded(source) => {
                    let exchange = Box::pin(self.feed(&mut connection, source, signer));
                    timeout_at(deadline, exchange).await
                }
            };
            let mut failure = match replied {
                Ok(Some(Ok(reply))) if self.keeps_result && reply.status().is_success() => {
                    return reply::read_result(reply.into_body(), connection, &self.pool, deadline)
                        .await;
                }
                Ok(Some(Ok(reply))) => {
                    return reply::read(reply, connection, &self.pool, deadline).await;
                }
                Ok(Some(Err(failure))) => failure,
                Ok(None) => return Outcome::Abandoned,
                Err(_) => return Outcome::TimedOut,
            };
            let (unsent, error) = (failure.take_message().is_some(), failure.into_error());
            let reason = self.connector.describe_break(&error);
            match (unsent, is_pooled) {
                (true, true) => {}
                (true, false) => return lost.unwrap_or(Outcome::Unreachable { reason }),
                // At worst this is a duplicate with the same id, as any retry is.
                (false, true) if !error.is_parse() && sent_at.elapsed() < CLOSING_RACE => {
                    lost = Some(Outcome::Broken { reason });
                }
                (false, _) => return Outcome::Broken { reason },
            }
        }
    }

    /// Loads messages and sends them. `None` means that they could not be read.
    async fn feed(
        &self,
        connection: &mut Connection,
        source: &Source<'_>,
        signer: &Signer,
    ) -> Option<Result<Response<Incoming>, TrySendError<Request<Body>>>> {
        let (deliveries, memory) = source.load().await?;
        let (mut head, body) =
            self.request(Content::of(self.format, &deliveries), signer).into_parts();
        drop(deliveries);
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        let (mut feeder, pieces) = Feeder::new(source, self.format, body, memory);
        let request = Request::from_parts(head, Body::Right(pieces));
        let mut replying = pin!(connection.sender.try_send_request(request));
        let mut feeding = pin!(feeder.run());
        tokio::select! {
            fed = &mut feeding => {
                fed?;
                Some(replying.await)
            }
            replied = &mut replying => {
                // A receiver that says yes before it has read everything has a while to get the rest.
                if replied.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                    tokio::time::timeout(pool::DRAIN_TIME, feeding).await.unwrap_or(Some(()))?;
                }
                Some(replied)
            }
        }
    }

    fn request(&self, content: Content, signer: &Signer) -> Request<Bytes> {
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 16);
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        let (id, body) = content.render(&mut headers);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (timestamp, signature) = signer.sign(&id, &body, now.as_millis() as u64);
        headers.insert(ID, format::plain(id));
        headers.insert(TIMESTAMP, format::plain(timestamp));
        headers.insert(SIGNATURE, format::plain(signature));
        if body.is_empty() {
            // Hyper would leave it out, and some servers refuse a POST without it.
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.target.clone());
        *request.headers_mut() = headers;
        request
    }
}
