//! Sources. The signing here follows each provider's documentation, and `interop/` repeats it with
//! the providers' own libraries.

mod bodies;
mod manifests;
mod messages;
mod settings;
mod signatures;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use super::rig::*;

const PROVIDERS: [Provider; 5] =
    [Provider::GitHub, Provider::Stripe, Provider::Shopify, Provider::Slack, Provider::Standard];
/// Both are of a form that every provider takes.
const SECRET: &str = "whsec_b25lIHNlY3JldA==";
const OTHER_SECRET: &str = "whsec_YW5vdGhlcg==";

fn source(provider: Provider) -> SourceSettings {
    SourceSettings::new("t", provider, [SECRET])
}

#[derive(Clone, Debug)]
struct Request {
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Request {
    /// Where a provider has an id and a type in its headers, they are `e1` and `paid`.
    fn signed(provider: Provider, secret: &str, time: u64, body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref().to_vec();
        let tag = |key: &[u8], prefix: &str| {
            hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, key),
                &[prefix.as_bytes(), &body].concat(),
            )
        };
        let hex = |prefix: &str| {
            let tag = tag(secret.as_bytes(), prefix);
            String::from_iter(tag.as_ref().iter().map(|byte| format!("{byte:02x}")))
        };
        let headers = match provider {
            Provider::GitHub => vec![
                ("x-hub-signature-256", format!("sha256={}", hex(""))),
                ("x-github-delivery", "e1".into()),
                ("x-github-event", "paid".into()),
            ],
            Provider::Stripe => {
                vec![("stripe-signature", format!("t={time},v1={}", hex(&format!("{time}."))))]
            }
            Provider::Shopify => vec![
                ("x-shopify-hmac-sha256", BASE64_STANDARD.encode(tag(secret.as_bytes(), ""))),
                ("x-shopify-webhook-id", "e1".into()),
                ("x-shopify-topic", "paid".into()),
            ],
            Provider::Slack => vec![
                ("x-slack-signature", format!("v0={}", hex(&format!("v0:{time}:")))),
                ("x-slack-request-timestamp", time.to_string()),
            ],
            _ => {
                let key = BASE64_STANDARD.decode(&secret["whsec_".len()..]).unwrap();
                let signature = BASE64_STANDARD.encode(tag(&key, &format!("e1.{time}.")));
                vec![
                    ("webhook-signature", format!("v1,{signature}")),
                    ("webhook-timestamp", time.to_string()),
                    ("webhook-id", "e1".into()),
                ]
            }
        };
        Self { headers, body }
    }

    fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.retain(|(given, _)| *given != name);
        self.headers.push((name, value.into()));
        self
    }

    fn headers(&self) -> Vec<(&str, &str)> {
        self.headers.iter().map(|(name, value)| (*name, value.as_str())).collect()
    }

    async fn send(&self, bus: &Bus, source: &str) -> Result<Received> {
        bus.receive(source, &self.headers(), self.body.clone()).await
    }

    async fn store(&self, bus: &Bus, source: &str) -> Published {
        match self.send(bus, source).await {
            Ok(Received::Stored(published)) => published,
            other => panic!("{self:?} gave {other:?}"),
        }
    }
}

fn now(bus: &Bus) -> u64 {
    bus.parts().services.clock.wall_ms() / 1000
}

fn github(body: impl AsRef<[u8]>) -> Request {
    Request::signed(Provider::GitHub, SECRET, 0, body)
}

/// A bus with the topic `t`, the subscription `s` and the source `in`.
async fn rig_with(settings: SourceSettings) -> Rig {
    let rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.put_source("in", settings).await.unwrap();
    rig
}

async fn counts(bus: &Bus, source: &str) -> SourceRequests {
    bus.source(source).await.unwrap().stats.requests
}
