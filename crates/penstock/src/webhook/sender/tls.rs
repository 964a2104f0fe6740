//! TLS to an endpoint: versions, authorities and pins.

use std::io;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_core::api::{Error, Result, TlsVersion, WebhookSettings};
use penstock_core::limits::quote;
use ring::digest::{SHA256, digest};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::url::Url;

const PIN_PREFIX: &str = "sha256/";

/// The system's authorities or, where it has none, as in a bare container, Mozilla's.
static PUBLIC_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec();
    }
    Arc::new(roots)
});

pub(super) struct Tls {
    name: ServerName<'static>,
    oldest: TlsVersion,
    private_roots: RootCertStore,
    pins: Vec<[u8; 32]>,
    /// Made on first use, since the system's authorities are read from disk.
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    /// `None` for a plain URL.
    pub fn new(url: &Url, settings: &WebhookSettings) -> Result<Option<Self>> {
        if !url.is_https {
            let unused = settings.ca_pem.is_some() || !settings.pins.is_empty();
            let refusal = Error::invalid("webhook.ca_pem and webhook.pins need an https URL");
            return if unused { Err(refusal) } else { Ok(None) };
        }
        let name = ServerName::try_from(url.host.clone()).map_err(|_| {
            Error::invalid(format!("{}: {} is not a host name", url.setting, quote(&url.host)))
        })?;
        let private_roots = settings.ca_pem.as_deref().map(parse_authorities).transpose()?;
        Ok(Some(Self {
            name,
            oldest: settings.min_tls,
            private_roots: private_roots.unwrap_or_else(RootCertStore::empty),
            pins: settings.pins.iter().map(|pin| parse_pin(pin)).collect::<Result<_>>()?,
            connector: OnceCell::new(),
        }))
    }

    /// Shakes hands and checks the pins. Nothing else is written to the stream.
    pub async fn secure(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>, String> {
        let connector = self.connector.get_or_try_init(|| self.configure()).await?;
        let stream = connector.connect(self.name.clone(), stream).await;
        let stream = stream.map_err(|error| self.explain(&error))?;
        if !self.pins.is_empty() {
            self.check_pins(stream.get_ref().1.peer_certificates().unwrap_or_default())?;
        }
        Ok(stream)
    }

    async fn configure(&self) -> Result<TlsConnector, String> {
        let roots = tokio::task::spawn_blocking(|| Arc::clone(&PUBLIC_ROOTS)).await;
        let mut roots = roots.map_err(|error| format!("cannot load authorities: {error}"))?;
        if !self.private_roots.is_empty() {
            Arc::make_mut(&mut roots).roots.extend_from_slice(&self.private_roots.roots);
        }
        let versions: &[_] =
            if self.oldest == TlsVersion::Tls12 { &[&TLS13, &TLS12] } else { &[&TLS13] };
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with no cmake"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let builder = builder.map_err(|error| error.to_string())?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// Only the server's own certificate counts: it has proved that it holds no other's key.
    fn check_pins(&self, chain: &[CertificateDer]) -> Result<(), String> {
        let own = chain.first().and_then(|it| ParsedCertificate::try_from(it).ok());
        let key = own.ok_or("it gave no certificate to pin")?.subject_public_key_info();
        let hash = digest(&SHA256, &key);
        if self.pins.iter().any(|pin| pin == hash.as_ref()) {
            return Ok(());
        }
        Err(format!("its key, {PIN_PREFIX}{}, is not in pins", BASE64_STANDARD.encode(hash)))
    }

    fn explain(&self, error: &io::Error) -> String {
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
        let advice = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(AlertReceived(AlertDescription::ProtocolVersion) | PeerIncompatible(_))
                if self.oldest == TlsVersion::Tls13 =>
            {
                "; it may lack TLS 1.3, and min_tls can allow 1.2"
            }
            Some(InvalidCertificate(CertificateError::UnknownIssuer)) => {
                "; ca_pem can add a private authority"
            }
            // What `openssl req -x509` makes by default. Rustls has no variant for it.
            Some(InvalidCertificate(other)) if other.to_string().contains("CaUsedAsEndEntity") => {
                "; a server's own certificate must have CA:FALSE"
            }
            Some(InvalidMessage(_)) => "; it may speak plain HTTP",
            _ => "",
        };
        format!("TLS failed: {error}{advice}")
    }
}

fn parse_authorities(pem: &str) -> Result<RootCertStore> {
    let invalid = |problem: &str| Error::invalid(format!("webhook.ca_pem {problem}"));
    // Anyone who may inspect the subscription can read this setting.
    if pem.contains("PRIVATE KEY-----") {
        return Err(invalid("holds a private key: give only certificates"));
    }
    let lines: Vec<_> = pem.lines().map(|it| it.trim_start_matches('\u{feff}').trim()).collect();
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(lines.join("\n").as_bytes()) {
        let certificate = certificate.map_err(|error| invalid(&format!("is not PEM: {error}")))?;
        roots.add(certificate).map_err(|it| invalid(&format!("has a bad certificate: {it}")))?;
    }
    match roots.is_empty() {
        true => Err(invalid("has no -----BEGIN CERTIFICATE----- section")),
        false => Ok(roots),
    }
}

fn parse_pin(pin: &str) -> Result<[u8; 32]> {
    let hash = pin.strip_prefix(PIN_PREFIX).and_then(|text| BASE64_STANDARD.decode(text).ok());
    hash.and_then(|hash| hash.try_into().ok()).ok_or_else(|| {
        Error::invalid(format!(
            "webhook.pins: {} is not {PIN_PREFIX} and a SHA-256 hash in base64",
            quote(pin)
        ))
    })
}
