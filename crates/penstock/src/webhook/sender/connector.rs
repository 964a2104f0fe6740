//! Opening connections. Each goes to an address that the guard has just passed, or to the proxy.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::{Error, ErrorKind, Result};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::tls::Tls;
use crate::outbound::{Connection, first_to_connect};
use crate::webhook::Egress;
use crate::webhook::resolver::Name;
use crate::webhook::url::Url;

/// The longest that resolving, connecting and the TLS handshake may take together.
pub(super) const CONNECT_TIME: Duration = Duration::from_secs(10);

pub(super) struct Connector {
    url: Url,
    name: Name,
    tls: Option<Box<Tls>>,
    egress: Arc<Egress>,
}

impl Connector {
    pub fn new(url: Url, tls: Option<Tls>, egress: Arc<Egress>) -> Self {
        Self { name: Name::new(&url.host, url.port), url, tls: tls.map(Box::new), egress }
    }

    pub fn setting(&self) -> &'static str {
        self.url.setting
    }

    /// What the bus's webhooks share.
    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    /// Whether its requests are read and passed on by a proxy.
    pub fn is_forwarded(&self) -> bool {
        self.egress.proxy.is_some() && self.tls.is_none()
    }

    pub fn check_literal(&self) -> Result<()> {
        self.url.host.parse().map_or(Ok(()), |address| self.check(address))
    }

    /// Fails only if the guard refuses: a name that does not resolve may do so later.
    pub async fn check_resolved(&self) -> Result<()> {
        match timeout(CONNECT_TIME, self.addresses(false)).await {
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidArgument => Err(error),
            _ => Ok(()),
        }
    }

    fn check(&self, address: IpAddr) -> Result<()> {
        self.egress.guard.check(address, self.url.is_https)
    }

    /// With `anew`, the name is looked up again however lately that was done.
    pub async fn connect(&self, deadline: Instant, anew: bool) -> Result<Connection> {
        let connecting = async {
            let attempts = self.addresses(anew).await?.into_iter().map(TcpStream::connect);
            let mut stream =
                first_to_connect(attempts).await.map_err(|errors| match errors.last() {
                    Some(error) => self.unreachable(error),
                    None => self.unreachable("the name has no address"),
                })?;
            stream.set_nodelay(true).map_err(|error| self.unreachable(error))?;
            let Some(tls) = &self.tls else {
                return Connection::over(stream).await.map_err(|error| self.unreachable(error));
            };
            if let Some(proxy) = &self.egress.proxy {
                stream =
                    proxy.tunnel(stream, &self.url).await.map_err(|it| self.unreachable(it))?;
            }
            let stream = tls.secure(stream).await.map_err(|error| self.unreachable(error))?;
            Connection::over(stream).await.map_err(|error| self.unreachable(error))
        };
        let connected = timeout_at(deadline.min(Instant::now() + CONNECT_TIME), connecting).await;
        connected.unwrap_or_else(|_| Err(self.unreachable("timed out")))
    }

    /// The proxy's addresses, or else those of the endpoint's that are allowed.
    async fn addresses(&self, anew: bool) -> Result<Vec<SocketAddr>> {
        self.check_literal()?;
        let Egress { proxy, resolver, .. } = &*self.egress;
        let name = proxy.as_ref().map_or(&self.name, |proxy| &proxy.name);
        let mut addresses =
            resolver.resolve(name, anew).await.map_err(|it| self.unreachable(it))?;
        if proxy.is_some() {
            return Ok(addresses);
        }
        let refusal = addresses.iter().find_map(|address| self.check(address.ip()).err());
        addresses.retain(|address| self.check(address.ip()).is_ok());
        match refusal {
            Some(refusal) if addresses.is_empty() => Err(refusal.at(&self.url.host)),
            _ => Ok(addresses),
        }
    }

    /// It does not say where the proxy is, since customers read this.
    pub fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        let way = if self.egress.proxy.is_some() { " through the proxy" } else { "" };
        let detail = format!("cannot connect to {}{way}: {cause}", self.url.authority);
        Error::new(ErrorKind::EndpointUnreachable, detail)
    }

    pub fn describe_break(&self, error: &hyper::Error) -> String {
        let cause = std::error::Error::source(error).map(|it| format!(": {it}"));
        let (peer, cause) = (&self.url.authority, cause.unwrap_or_default());
        if error.is_parse_too_large() {
            return format!("the reply from {peer} has over 1,000 headers, or 128 KiB of them");
        }
        if error.is_parse() {
            let other =
                if self.url.is_https { "HTTP/2" } else { "HTTP/2, or TLS and so need https" };
            return format!(
                "the reply from {peer} is not HTTP/1.1 ({error}); it may speak only {other}"
            );
        }
        format!("the connection to {peer} failed: {error}{cause}")
    }
}
