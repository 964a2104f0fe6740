//! The HTTP API of the Penstock event bus. It parses a request, calls the [`Bus`], and writes the
//! answer; the rules are the bus's own.

mod auth;
mod body;
mod certificate;
mod console;
mod guard;
mod listener;
mod metrics;
mod nodes;
mod openapi;
mod outline;
mod patience;
mod problem;
mod repoll;
mod request;
mod router;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use penstock::Bus;
use tokio::net::TcpListener;

pub use auth::AdminToken;
pub use certificate::Certificate;

/// Serves one bus over HTTP.
#[derive(Debug)]
pub struct Server {
    bus: Bus,
    admin_token: AdminToken,
    settings: listener::Settings,
}

impl Server {
    /// A server that lets the holder of this token do anything.
    pub fn new(bus: Bus, admin_token: AdminToken) -> Self {
        let settings = listener::Settings {
            certificate: None,
            max_connections: 4096,
            client_timeout: Duration::from_secs(30),
        };
        Self { bus, admin_token, settings }
    }

    /// Speaks TLS 1.3, and nothing else.
    #[must_use]
    pub fn tls(mut self, certificate: impl Into<Arc<Certificate>>) -> Self {
        self.settings.certificate = Some(certificate.into());
        self
    }

    /// The most connections served at once: 4,096 by default. Further ones get 429. Each has
    /// buffers outside the bus's memory budget.
    #[must_use]
    pub fn max_connections(mut self, count: usize) -> Self {
        self.settings.max_connections = count;
        self
    }

    /// How long a client may take to send a request's head, counting any idle time before it, or
    /// may stall in a body or a reply: 30 seconds by default. A long poll's wait does not count.
    #[must_use]
    pub fn client_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client_timeout = timeout.min(penstock_core::limits::DURATION);
        self
    }

    /// Serves until `shutdown` is ready. Then it hands any partitions over to other nodes, ends
    /// long polls and lets other requests finish. The bus is left open.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let bus = self.bus.clone();
        let drain = async move {
            shutdown.await;
            bus.hand_over().await;
            bus.drain();
        };
        let mut router = routes::all().into_router(&self.bus, self.admin_token);
        nodes::add_to(&mut router, self.bus, self.settings.client_timeout);
        listener::serve(listener, router, self.settings, drain).await;
    }

    /// The method and path of every route, for tests that must cover them all.
    #[doc(hidden)]
    pub fn routes() -> Vec<(axum::http::Method, &'static str)> {
        routes::all().listed().iter().map(|route| (route.method.clone(), route.path)).collect()
    }
}
