//! The HTTP API of the Penstock event bus. It parses a request, calls the [`Bus`], and writes the
//! answer; the rules are the bus's own.

mod auth;
mod body;
mod guard;
mod listener;
mod problem;
mod request;
mod routes;

use penstock::Bus;
use tokio::net::TcpListener;

pub use auth::AdminToken;

/// Serves one bus over HTTP.
#[derive(Debug)]
pub struct Server {
    bus: Bus,
    admin_token: AdminToken,
}

impl Server {
    /// A server that lets the holder of this token do anything.
    pub fn new(bus: Bus, admin_token: AdminToken) -> Self {
        Self { bus, admin_token }
    }

    /// Serves until `shutdown` is ready, then ends long polls and lets other requests finish. The
    /// bus is left open.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let bus = self.bus.clone();
        let drain = async move {
            shutdown.await;
            bus.drain();
        };
        let router = routes::all().into_router(&self.bus, self.admin_token);
        listener::serve(listener, router, drain).await;
    }

    /// The method and path of every route, for tests that must cover them all.
    #[doc(hidden)]
    pub fn routes() -> Vec<(axum::http::Method, &'static str)> {
        routes::all().into_list()
    }
}
