//! Accepting connections, and shutting them down.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// How long requests in progress get to finish.
const GRACE: Duration = Duration::from_secs(10);
/// What a connection may buffer outside the memory budget, and so the longest head of a request.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// Well over a message's own limit, so that passing that gets an error that names it.
const REQUEST_HEADERS: usize = 256;
/// How long a client may go on sending a body that has been refused.
const LINGER: Duration = Duration::from_secs(10);
/// A pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    shutdown: impl Future<Output = ()>,
) {
    let (closing, mut shutdown) = (watch::Sender::new(()), pin!(shutdown));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut shutdown => break,
        };
        match accepted {
            Ok((stream, _)) => {
                _ = tokio::spawn(converse(stream, router.clone(), closing.subscribe()))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
    drop(listener);
    closing.send_replace(());
    if tokio::time::timeout(GRACE, closing.closed()).await.is_err() {
        tracing::warn!("some requests were still in progress at shutdown");
    }
}

/// Serves one connection. An error on it means that the peer has gone, or has been answered.
async fn converse(mut stream: TcpStream, router: Router, mut closing: watch::Receiver<()>) {
    let _ = stream.set_nodelay(true);
    {
        let mut connection = pin!(
            http1::Builder::new()
                .max_buf_size(READ_BUFFER_BYTES)
                .max_headers(REQUEST_HEADERS)
                .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        );
        tokio::select! {
            _ = &mut connection => {}
            _ = closing.changed() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                return;
            }
        }
    }
    // Shutdown need not wait for the rest.
    drop(closing);
    // Closing with a body unread resets the connection, and the client would lose its refusal.
    let _ = stream.shutdown().await;
    let _ =
        tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
