//! Accepting connections, and shutting them down.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

/// How long requests in progress get to finish.
const GRACE: Duration = Duration::from_secs(10);
/// What a connection may buffer outside the memory budget, and so the longest head of a request.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// A pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    shutdown: impl Future<Output = ()>,
) {
    let (connections, mut shutdown) = (GracefulShutdown::new(), pin!(shutdown));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut shutdown => break,
        };
        match accepted {
            Ok((stream, _)) => {
                // Failing means that the peer has gone, which serving it will find out.
                let _ = stream.set_nodelay(true);
                let service = TowerToHyperService::new(router.clone());
                let connection = http1::Builder::new()
                    .max_buf_size(READ_BUFFER_BYTES)
                    .serve_connection(TokioIo::new(stream), service);
                tokio::spawn(connections.watch(connection));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
    drop(listener);
    if tokio::time::timeout(GRACE, connections.shutdown()).await.is_err() {
        tracing::warn!("some requests were still in progress at shutdown");
    }
}
