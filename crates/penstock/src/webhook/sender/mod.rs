//! One endpoint: its settings, parsed, and its connections.

mod cloudevent;
mod connector;
mod format;
mod pool;
mod reply;
mod shared_body;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use penstock_core::api::{Error, ErrorKind, Result, WebhookFormat, WebhookSettings};
use tokio::time::{Instant, timeout_at};

use super::{Outcome, Signer, TargetGuard};
use crate::base::message::Delivery;
use connector::{CONNECT_TIME, Connector};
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
        let content = match (self.format, deliveries) {
            (WebhookFormat::Raw, [delivery]) => Content::Raw(delivery),
            (WebhookFormat::CloudEvents, [delivery]) => Content::CloudEvent(delivery),
            (WebhookFormat::Envelope, [_, ..]) => Content::Envelope(deliveries),
            (format, _) => {
                let reason =
                    format!("a {format} request cannot hold {} messages", deliveries.len());
                return Outcome::Unreachable { reason };
            }
        };
        self.send(content, signer, timeout).await
    }

    /// Sends a JSON document, with `id` as its `webhook-id`.
    pub async fn notify(
        &self,
        id: &str,
        json: Bytes,
        signer: &Signer,
        timeout: Duration,
    ) -> Outcome {
        self.send(Content::Notice { id, json: &json }, signer, timeout).await
    }

    async fn send(&self, content: Content<'_>, signer: &Signer, timeout: Duration) -> Outcome {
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
            let (request, sent_at) = (self.request(content, signer), Instant::now());
            let replied = timeout_at(deadline, connection.sender.try_send_request(request));
            let mut failure = match replied.await {
                Ok(Ok(reply)) => return reply::read(reply, connection, &self.pool, deadline).await,
                Ok(Err(failure)) => failure,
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

    fn request(&self, content: Content, signer: &Signer) -> Request<Full<Bytes>> {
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
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.target.clone());
        *request.headers_mut() = headers;
        request
    }
}
