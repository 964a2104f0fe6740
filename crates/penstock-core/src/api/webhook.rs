//! Where and how a subscription's messages are pushed.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::limits::{self, quote};

/// Headers that the sender writes, or that would change how a request is framed or read.
const RESERVED_HEADERS: [&str; 12] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "te",
    "traceparent",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const RESERVED_PREFIXES: [&str; 3] = ["penstock-", "proxy-", "webhook-"];
const MOST_PINS: u64 = 16;
const MOVED: &str = "is not carried over to a URL with another scheme, host or port: give its value again, or remove it";

/// An endpoint that gets a subscription's messages as signed `POST` requests.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// An `https` or `http` URL, with no user name or password.
    pub url: String,
    /// What a request's body is.
    pub format: WebhookFormat,
    /// The most messages in a request: 1 by default. More need [`WebhookFormat::Envelope`].
    pub batch: u32,
    /// Headers added to each request. Replies show each value as [`Self::REDACTED`].
    pub headers: BTreeMap<String, String>,
    /// Whether saving a new or changed webhook connects to it first, as it does by default.
    pub check_reachable: bool,
    /// Whether an outage stops delivery and costs no attempts, as it does by default.
    pub breaker: bool,
    /// Whether the JSON body of a 2xx reply, up to 16 KiB, is the result that dependents get.
    pub keep_result: bool,
    /// Certificates of private authorities to trust as well, in PEM.
    pub ca_pem: Option<String>,
    /// If there are any, the server's key must be one of these: each is `sha256/` and the base64
    /// SHA-256 of a SubjectPublicKeyInfo.
    pub pins: Vec<String>,
    /// The oldest version of TLS to accept.
    pub min_tls: TlsVersion,
}

/// What the body of a webhook's request is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WebhookFormat {
    /// The payload's bytes, with the metadata in headers.
    #[default]
    Raw,
    /// `{"messages": [...]}`, so that the signature covers the metadata too.
    Envelope,
    /// One structured CloudEvent.
    CloudEvents,
}

/// A version of TLS.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum TlsVersion {
    /// TLS 1.2.
    #[serde(rename = "1.2")]
    Tls12,
    /// TLS 1.3.
    #[default]
    #[serde(rename = "1.3")]
    Tls13,
}

impl Default for WebhookSettings {
    fn default() -> Self {
        Self {
            url: String::new(),
            format: WebhookFormat::Raw,
            batch: 1,
            headers: BTreeMap::new(),
            check_reachable: true,
            breaker: true,
            keep_result: false,
            ca_pem: None,
            pins: Vec::new(),
            min_tls: TlsVersion::Tls13,
        }
    }
}

impl WebhookSettings {
    /// Stands for a header's value in a reply. Saved again, it keeps the stored value, unless the
    /// URL has another scheme, host or port.
    pub const REDACTED: &str = "[redacted]";

    /// Default settings for this URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Adds to `headers`.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Adds to `pins`.
    #[must_use]
    pub fn pin(mut self, pin: impl Into<String>) -> Self {
        self.pins.push(pin.into());
        self
    }

    setters!(
        format: WebhookFormat,
        batch: u32,
        check_reachable: bool,
        breaker: bool,
        keep_result: bool,
        ca_pem: impl Into<String> => Some,
        min_tls: TlsVersion,
    );

    #[doc(hidden)]
    pub fn redact(&mut self) {
        self.headers.values_mut().for_each(|value| *value = Self::REDACTED.to_owned());
    }

    /// Puts back the values that a reply left out, if they would go where they went before.
    #[doc(hidden)]
    pub fn unredact(&mut self, stored: Option<&Self>) -> Result<()> {
        let has_moved =
            stored.is_some_and(|it| !origin(&it.url).eq_ignore_ascii_case(origin(&self.url)));
        for (name, value) in self.headers.iter_mut().filter(|(_, it)| *it == Self::REDACTED) {
            let mut known = stored.iter().flat_map(|stored| &stored.headers);
            let (_, kept) = known
                .find(|(other, _)| other.eq_ignore_ascii_case(name))
                .ok_or_else(|| bad_header(name, "is redacted, and has no stored value to keep"))?;
            // Otherwise whoever may change the URL could read them.
            if has_moved {
                return Err(bad_header(name, MOVED));
            }
            value.clone_from(kept);
        }
        Ok(())
    }

    /// Checks counts and headers. The URL, authorities and pins are checked by parsing them.
    pub(super) fn validate(&self) -> Result<()> {
        if self.url.is_empty() {
            return Err(Error::invalid("webhook.url is required"));
        }
        limits::check_count("webhook.batch", self.batch.into(), limits::BATCH_MESSAGES as u64)?;
        if self.batch > 1 && self.format != WebhookFormat::Envelope {
            let Self { batch, format, .. } = self;
            return Err(Error::invalid(format!(
                "a webhook.batch of {batch} needs the envelope format, not {format}"
            )));
        }
        if self.batch > 1 && self.keep_result {
            return Err(Error::invalid(
                "webhook.keep_result needs a webhook.batch of 1, since a result is one message's",
            ));
        }
        let pins = self.pins.len().max(1) as u64;
        limits::check_count("the number of webhook.pins", pins, MOST_PINS)?;
        self.validate_headers()
    }

    fn validate_headers(&self) -> Result<()> {
        let count = self.headers.len();
        let size: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if count > limits::HEADERS || size > limits::HEADER_BYTES {
            return Err(Error::invalid(format!(
                "webhook.headers has {count} headers of {size} bytes; the limits are 64 and 16 KiB"
            )));
        }
        let mut seen = HashSet::new();
        for (name, value) in &self.headers {
            let lowercase = name.to_ascii_lowercase();
            let problem = if name.is_empty() || !name.bytes().all(limits::is_name_byte) {
                "must be one or more letters, digits, '_', '.' or '-'"
            } else if RESERVED_HEADERS.contains(&lowercase.as_str())
                || RESERVED_PREFIXES.iter().any(|prefix| lowercase.starts_with(prefix))
            {
                "is reserved for the sender"
            } else if !seen.insert(lowercase) {
                "is given twice, ignoring case"
            } else if !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                "has a value that is not plain ASCII on one line"
            } else {
                continue;
            };
            return Err(bad_header(name, problem));
        }
        Ok(())
    }
}

/// A URL up to its path.
fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |at| at + "://".len());
    url[host..].find(['/', '?', '#']).map_or(url, |end| &url[..host + end])
}

fn bad_header(name: &str, problem: &str) -> Error {
    Error::invalid(format!("webhook.headers: {} {problem}", quote(name)))
}

/// Leaves out the headers' values, which are often credentials.
impl fmt::Debug for WebhookSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookSettings")
            .field("url", &self.url)
            .field("format", &self.format)
            .field("batch", &self.batch)
            .field("headers", &self.headers.keys())
            .field("check_reachable", &self.check_reachable)
            .field("breaker", &self.breaker)
            .field("keep_result", &self.keep_result)
            .field("pins", &self.pins)
            .field("min_tls", &self.min_tls)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for WebhookFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Raw => "raw",
            Self::Envelope => "envelope",
            Self::CloudEvents => "cloudevents",
        })
    }
}

impl fmt::Display for TlsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tls12 => "1.2",
            Self::Tls13 => "1.3",
        })
    }
}
