//! `penstock-server`, as released in commit ef67a4f.
//!
//! This file is never edited. If it stops compiling, so do users' programs: undo that change.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use penstock::{Bus, Result};
use penstock_server::{AdminToken, Certificate, Server};
use tokio::net::TcpListener;

use super::AutoTraits;

fn admin_token() {
    fn traits(it: AdminToken) -> impl AutoTraits + Clone + Debug + Eq + PartialEq {
        it
    }

    let _: fn(&str) -> Result<AdminToken> = AdminToken::new;
    let _: fn(&Path) -> Result<AdminToken> = AdminToken::load_or_create;
}

fn certificate() {
    fn traits(it: Certificate) -> impl Send + Sync + Unpin + Debug {
        it
    }

    let _: fn(&Certificate) -> String = Certificate::pin;

    fn load(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Result<Certificate> {
        Certificate::load(chain, key)
    }
}

fn server() {
    fn traits(it: Server) -> impl Send + Sync + Unpin + Debug {
        it
    }

    let _: fn(Bus, AdminToken) -> Server = Server::new;
    let _: fn(Server, usize) -> Server = Server::max_connections;
    let _: fn(Server, Duration) -> Server = Server::client_timeout;

    fn tls(it: Server, certificate: impl Into<Arc<Certificate>>) -> Server {
        Server::tls(it, certificate)
    }

    async fn serve(it: Server, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        Server::serve(it, listener, shutdown).await
    }

    fn serve_is_send(
        it: Server,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send,
    ) -> impl Send {
        Server::serve(it, listener, shutdown)
    }
}
