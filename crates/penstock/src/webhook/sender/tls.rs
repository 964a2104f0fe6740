//! TLS to an endpoint, in the words of a webhook's settings.

use penstock_core::api::{Error, Result, TlsVersion, WebhookSettings};
use penstock_tls::{TlsStream, Trust};
use tokio::net::TcpStream;

use crate::webhook::url::Url;

pub(super) struct Tls {
    trust: Trust,
    oldest: TlsVersion,
}

impl Tls {
    /// `None` for a plain URL.
    pub fn new(url: &Url, settings: &WebhookSettings) -> Result<Option<Self>> {
        if !url.is_https {
            let unused = settings.ca_pem.is_some() || !settings.pins.is_empty();
            let refusal = Error::invalid("webhook.ca_pem and webhook.pins need an https URL");
            return if unused { Err(refusal) } else { Ok(None) };
        }
        let mut trust = Trust::new(&url.host, settings.min_tls).map_err(|it| it.at(url.setting))?;
        if let Some(pem) = &settings.ca_pem {
            trust.add_authorities("webhook.ca_pem", pem)?;
        }
        for pin in &settings.pins {
            trust.add_pin(pin).map_err(|error| error.at("webhook.pins"))?;
        }
        Ok(Some(Self { trust, oldest: settings.min_tls }))
    }

    /// Shakes hands and checks the pins. Nothing else is written to the stream.
    pub async fn secure(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>, String> {
        self.trust.secure(stream).await.map_err(|failure| {
            if failure.is_version() && self.oldest == TlsVersion::Tls13 {
                format!("{failure}; it may lack TLS 1.3, and min_tls can allow 1.2")
            } else if failure.is_unknown_issuer() {
                format!("{failure}; ca_pem can add a private authority")
            } else {
                failure.to_string()
            }
        })
    }
}
