//! Signatures, to the Standard Webhooks specification.

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_core::api::{Result, Secret};
use ring::hmac;

use crate::base::records::Secrets;

pub(crate) struct Signer {
    current: hmac::Key,
    /// With the end of its overlap.
    previous: Option<(hmac::Key, u64)>,
}

impl Signer {
    pub fn new(secrets: &Secrets) -> Result<Self> {
        let key = |secret: &Secret| secret.key().map(|it| hmac::Key::new(hmac::HMAC_SHA256, &it));
        let previous = secrets.previous.as_ref();
        let previous = previous.map(|it| key(&it.secret).map(|key| (key, it.until_ms)));
        Ok(Self { current: key(&secrets.current)?, previous: previous.transpose()? })
    }

    /// The values of `webhook-timestamp` and `webhook-signature`.
    pub(super) fn sign(&self, id: &str, body: &[u8], now_ms: u64) -> (String, String) {
        let timestamp = (now_ms / 1000).to_string();
        let previous = self.previous.iter().filter(|(_, until_ms)| now_ms < *until_ms);
        let mut signatures = String::with_capacity(96);
        for key in [&self.current].into_iter().chain(previous.map(|(key, _)| key)) {
            let mut mac = hmac::Context::with_key(key);
            for part in [id.as_bytes(), b".", timestamp.as_bytes(), b".", body] {
                mac.update(part);
            }
            signatures.push_str(if signatures.is_empty() { "v1," } else { " v1," });
            BASE64_STANDARD.encode_string(mac.sign(), &mut signatures);
        }
        (timestamp, signatures)
    }
}
