//! Opening connections. Each goes to an address that the guard has just passed, never to a name.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use penstock_core::api::{Error, ErrorKind, Result};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::tls::Tls;
use super::url::Url;
use crate::outbound::{Connection, first_to_connect};
use crate::webhook::TargetGuard;

/// The longest that resolving, connecting and the TLS handshake may take together.
pub(super) const CONNECT_TIME: Duration = Duration::from_secs(10);
const LOOKUP_LIFE: Duration = Duration::from_secs(1);

type Lookup = Shared<BoxFuture<'static, Result<Vec<SocketAddr>, String>>>;

pub(super) struct Connector {
    url: Url,
    tls: Option<Tls>,
    guard: TargetGuard,
    /// Shared, because each lookup blocks a thread, and storage needs those threads too.
    lookup: Mutex<Option<(Instant, Lookup)>>,
}

impl Connector {
    pub fn new(url: Url, tls: Option<Tls>, guard: TargetGuard) -> Self {
        Self { url, tls, guard, lookup: Mutex::default() }
    }

    pub fn setting(&self) -> &'static str {
        self.url.setting
    }

    pub fn check_literal(&self) -> Result<()> {
        self.url.host.parse().map_or(Ok(()), |address| self.check(address))
    }

    /// Fails only if the guard refuses: a name that does not resolve may do so later.
    pub async fn check_resolved(&self) -> Result<()> {
        match timeout(CONNECT_TIME, self.allowed_addresses()).await {
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidArgument => Err(error),
            _ => Ok(()),
        }
    }

    fn check(&self, address: IpAddr) -> Result<()> {
        self.guard.check(address, self.url.is_https)
    }

    pub async fn connect(&self, deadline: Instant) -> Result<Connection> {
        let connecting = async {
            let attempts = self.allowed_addresses().await?.into_iter().map(TcpStream::connect);
            let stream =
                first_to_connect(attempts).await.map_err(|errors| match errors.last() {
                    Some(error) => self.unreachable(error),
                    None => self.unreachable("the name has no address"),
                })?;
            stream.set_nodelay(true).map_err(|error| self.unreachable(error))?;
            let connection = match &self.tls {
                Some(tls) => {
                    let stream = tls.secure(stream).await.map_err(|it| self.unreachable(it))?;
                    Connection::over(stream).await
                }
                None => Connection::over(stream).await,
            };
            connection.map_err(|error| self.unreachable(error))
        };
        let connected = timeout_at(deadline.min(Instant::now() + CONNECT_TIME), connecting).await;
        connected.unwrap_or_else(|_| Err(self.unreachable("timed out")))
    }

    async fn allowed_addresses(&self) -> Result<Vec<SocketAddr>> {
        if let Ok(address) = self.url.host.parse() {
            return self.check(address).map(|()| vec![SocketAddr::new(address, self.url.port)]);
        }
        let mut addresses = self.resolve().await.map_err(|error| self.unreachable(error))?;
        let refusal = addresses.iter().find_map(|address| self.check(address.ip()).err());
        addresses.retain(|address| self.check(address.ip()).is_ok());
        match refusal {
            Some(refusal) if addresses.is_empty() => Err(refusal.at(&self.url.host)),
            _ => Ok(addresses),
        }
    }

    fn resolve(&self) -> Lookup {
        let mut latest = self.lookup.lock();
        latest.take_if(|(since, lookup)| lookup.peek().is_some() && since.elapsed() > LOOKUP_LIFE);
        let (_, lookup) = latest.get_or_insert_with(|| {
            let found = tokio::net::lookup_host((self.url.host.clone(), self.url.port));
            let found = found.map(|it| it.map(Iterator::collect).map_err(|it| it.to_string()));
            (Instant::now(), found.boxed().shared())
        });
        lookup.clone()
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        let detail = format!("cannot connect to {}: {cause}", self.url.authority);
        Error::new(ErrorKind::EndpointUnreachable, detail)
    }

    pub fn describe_break(&self, error: &hyper::Error) -> String {
        let cause = std::error::Error::source(error).map(|it| format!(": {it}"));
        let (peer, cause) = (&self.url.authority, cause.unwrap_or_default());
        format!("the connection to {peer} failed: {error}{cause}")
    }
}
