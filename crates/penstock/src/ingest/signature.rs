//! Reading each provider's signature from a request's headers, and checking it. All five are
//! HMAC-SHA256 over a prefix and the body.

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_core::api::Provider;
use ring::hmac;
use subtle::ConstantTimeEq;

/// How far a signed timestamp may be from the bus's clock, either way.
const TOLERANCE_SECONDS: u64 = 300;
/// Wide enough to cover any time that a sender whose requests are accepted could have signed.
const RECENT_SECONDS: u64 = 86_400;

type Tag = [u8; 32];

/// Why a request is not taken to be the provider's. Neither repeats anything that the sender wrote.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Signature(String),
    Stale(String),
}

#[derive(Clone, Copy)]
pub(crate) struct Headers<'a>(pub &'a [(&'a str, &'a str)]);

impl<'a> Headers<'a> {
    pub fn all(self, name: &str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(given, _)| given.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.trim_ascii())
    }

    /// The value under the first of some names that is present.
    pub fn first(self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.all(name).next())
    }

    /// As `first`, for a header that a signature rests on, and so must have one meaning.
    fn only(self, names: &[&str]) -> Result<&'a str, Refusal> {
        for name in names {
            let mut values = self.all(name);
            match (values.next(), values.next()) {
                (Some(value), None) => return Ok(value),
                (Some(_), Some(_)) => return Err(bad(format!("the header {name} is given twice"))),
                (None, _) => {}
            }
        }
        Err(bad(format!("the header {} is missing", names[0])))
    }
}

/// What a request's headers say that its sender signed.
#[derive(Debug)]
pub(crate) struct Claim<'a> {
    /// What is signed before the body.
    pub prefix: String,
    /// The event's id, if that is part of the prefix.
    pub signed_id: Option<&'a str>,
    tags: Vec<Tag>,
    now_seconds: u64,
}

impl<'a> Claim<'a> {
    /// Refuses all that can be refused without the body.
    pub fn read(provider: Provider, headers: Headers<'a>, now_ms: u64) -> Result<Self, Refusal> {
        let now_seconds = now_ms / 1000;
        let mut claim =
            Self { prefix: String::new(), signed_id: None, tags: Vec::new(), now_seconds };
        let expected = match provider {
            Provider::GitHub => claim.read_github(headers)?,
            Provider::Stripe => claim.read_stripe(headers)?,
            Provider::Shopify => claim.read_shopify(headers)?,
            Provider::Slack => claim.read_slack(headers)?,
            Provider::Standard => claim.read_standard(headers)?,
            _ => return Err(bad(format!("{provider} signatures cannot be checked"))),
        };
        if claim.tags.is_empty() {
            return Err(bad(format!("there is no signature of the form {expected}")));
        }
        Ok(claim)
    }

    // Each of these returns the form that its signatures have.

    fn read_github(&mut self, headers: Headers<'a>) -> Result<&'static str, Refusal> {
        let header = headers.only(&["X-Hub-Signature-256"])?;
        self.tags.extend(header.strip_prefix("sha256=").and_then(from_hex));
        Ok("X-Hub-Signature-256: sha256=HEX")
    }

    fn read_stripe(&mut self, headers: Headers<'a>) -> Result<&'static str, Refusal> {
        let items = headers.only(&["Stripe-Signature"])?.split(',').map(str::trim_ascii);
        let mut times = items.clone().filter_map(|item| item.strip_prefix("t="));
        let (Some(time), None) = (times.next(), times.next()) else {
            return Err(bad("the header Stripe-Signature must have one t"));
        };
        self.check_time(time)?;
        self.prefix = format!("{time}.");
        self.tags.extend(items.filter_map(|item| from_hex(item.strip_prefix("v1=")?)));
        Ok("Stripe-Signature: t=TIME,v1=HEX")
    }

    fn read_shopify(&mut self, headers: Headers<'a>) -> Result<&'static str, Refusal> {
        let header = headers.only(&["X-Shopify-Hmac-Sha256", "Shopify-Hmac-Sha256"])?;
        self.tags.extend(from_base64(header));
        Ok("X-Shopify-Hmac-Sha256: BASE64")
    }

    fn read_slack(&mut self, headers: Headers<'a>) -> Result<&'static str, Refusal> {
        let header = headers.only(&["X-Slack-Signature"])?;
        let time = headers.only(&["X-Slack-Request-Timestamp"])?;
        self.check_time(time)?;
        self.prefix = format!("v0:{time}:");
        self.tags.extend(header.strip_prefix("v0=").and_then(from_hex));
        Ok("X-Slack-Signature: v0=HEX")
    }

    fn read_standard(&mut self, headers: Headers<'a>) -> Result<&'static str, Refusal> {
        let items = headers.only(&["webhook-signature"])?.split(' ');
        let id = headers.only(&["webhook-id"])?;
        let time = headers.only(&["webhook-timestamp"])?;
        // With a dot in the id, one signature would also fit another id, time and body.
        if id.is_empty() || id.contains('.') {
            return Err(bad("the header webhook-id must not be empty or hold a dot"));
        }
        self.check_time(time)?;
        self.prefix = format!("{id}.{time}.");
        self.signed_id = Some(id);
        self.tags.extend(items.filter_map(|item| from_base64(item.strip_prefix("v1,")?)));
        Ok("webhook-signature: v1,BASE64")
    }

    /// Only digits are taken, so that the time cannot reach into the body.
    fn check_time(&self, text: &str) -> Result<(), Refusal> {
        let digits = Some(text).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        let seconds = digits.and_then(|digits| digits.parse::<u64>().ok());
        let seconds =
            seconds.ok_or_else(|| bad("the timestamp is not a whole number of seconds"))?;
        let gap = seconds.abs_diff(self.now_seconds);
        if gap <= TOLERANCE_SECONDS {
            return Ok(());
        }
        let side = if seconds < self.now_seconds { "behind" } else { "ahead of" };
        Err(Refusal::Stale(format!(
            "the timestamp is {gap} s {side} the bus's clock; the limit is {TOLERANCE_SECONDS} s"
        )))
    }

    /// The body is hashed once for each key, however many signatures the request has.
    pub fn check(&self, keys: &[Vec<u8>], body: &[u8]) -> Result<(), Refusal> {
        if self.signed_id.is_some() && self.begins_like_a_prefix(body) {
            return Err(bad("the body begins as an id and a timestamp do, which is ambiguous"));
        }
        let has_signed = |key: &Vec<u8>| {
            let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
            mac.update(self.prefix.as_bytes());
            mac.update(body);
            let right = mac.sign();
            self.tags.iter().any(|tag| right.as_ref().ct_eq(tag).into())
        };
        if keys.iter().any(has_signed) {
            return Ok(());
        }
        Err(bad("the signature does not match the body under any of the source's secrets"))
    }

    /// Whether a sender that does put dots in ids could have signed these bytes as a longer id, a
    /// recent time and a shorter body. No JSON object, array or string begins that way.
    fn begins_like_a_prefix(&self, body: &[u8]) -> bool {
        let is_of_id = |byte: &&u8| byte.is_ascii_graphic() && !b"{[\"".contains(byte);
        let start = &body[..body.iter().take_while(is_of_id).count()];
        let mut before_dots = start.rsplit(|byte| *byte == b'.').skip(1);
        before_dots.any(|part| {
            let seconds = str::from_utf8(part).ok().and_then(|text| text.parse::<u64>().ok());
            seconds.is_some_and(|seconds| seconds.abs_diff(self.now_seconds) <= RECENT_SECONDS)
        })
    }
}

fn bad(detail: impl Into<String>) -> Refusal {
    Refusal::Signature(detail.into())
}

fn from_hex(text: &str) -> Option<Tag> {
    let digits: &[u8; 64] = text.as_bytes().try_into().ok()?;
    let value = |digit: u8| char::from(digit).to_digit(16);
    let mut tag = Tag::default();
    for (byte, &[high, low]) in tag.iter_mut().zip(digits.as_chunks().0) {
        *byte = (value(high)? * 16 + value(low)?) as u8;
    }
    Some(tag)
}

fn from_base64(text: &str) -> Option<Tag> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}
