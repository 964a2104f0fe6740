//! Calls to other nodes, over pooled HTTP/1.1 connections.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::network::{Network, NodeAddress};
use super::node::Node;
use crate::outbound::{Body, Connection, Pool};
use crate::placement::Unanswered;

const CONNECT_TIME: Duration = Duration::from_secs(1);
const IDLE_TIME: Duration = Duration::from_secs(10);
/// Far above any node's answer; it stops a wrong address from filling memory.
const ANSWER_BYTES: usize = 256 << 20;

pub(crate) struct HttpNetwork {
    node: Node,
    /// An address includes the pin, so a connection is reused only for the key that it was checked for.
    pool: Arc<Pool<NodeAddress>>,
}

impl HttpNetwork {
    pub fn new(node: Node) -> Self {
        Self { node, pool: Pool::new() }
    }

    async fn send(
        &self,
        to: &NodeAddress,
        mut request: Request<Body>,
    ) -> Result<(Connection, Response<Incoming>), Unanswered> {
        let unsent =
            |cause| Unanswered::NotRun(format!("cannot connect to {}: {cause}", to.address));
        loop {
            let (mut connection, is_new) = match self.pool.take(to) {
                Some(connection) => (connection, false),
                None => {
                    let opened = timeout(CONNECT_TIME, connect(to)).await;
                    (opened.unwrap_or_else(|_| Err("timed out".into())).map_err(unsent)?, true)
                }
            };
            // If it has closed, sending finds that out, and gives the request back.
            let _ = connection.sender.ready().await;
            match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok((connection, response)),
                Err(mut failed) => match failed.take_message() {
                    Some(_) if is_new => return Err(unsent(failed.into_error().to_string())),
                    Some(again) => request = again,
                    None => return Err(broken(to, failed.into_error())),
                },
            }
        }
    }
}

#[async_trait]
impl Network for HttpNetwork {
    fn own_address(&self) -> NodeAddress {
        self.node.address()
    }

    async fn call(&self, to: &NodeAddress, pass: &str, body: Vec<u8>) -> Result<Bytes, Unanswered> {
        let request = Request::post("/nodes/v1").header(HOST, &to.address);
        let request = request
            .header(AUTHORIZATION, format!("Bearer {pass}"))
            .body(Body::Left(Full::from(body)));
        let request = request.map_err(|error| Unanswered::NotRun(error.to_string()))?;
        let (connection, response) = self.send(to, request).await?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let cause = format!("{} answered {}", to.address, head.status);
            // The server gives a 4xx only before it calls the bus.
            let was_refused = head.status.is_client_error();
            return Err(if was_refused {
                Unanswered::NotRun(cause)
            } else {
                Unanswered::Unknown(cause)
            });
        }
        let answer = Limited::new(body, ANSWER_BYTES).collect().await;
        let answer = answer.map_err(|error| broken(to, error))?.to_bytes();
        self.pool.put(to.clone(), connection, idle_time(&head.headers));
        Ok(answer)
    }
}

async fn connect(to: &NodeAddress) -> Result<Connection, String> {
    let stream = TcpStream::connect(&to.address).await.map_err(|it| it.to_string())?;
    stream.set_nodelay(true).map_err(|it| it.to_string())?;
    let opened = match &to.pin {
        Some(pin) => {
            let secured = penstock_tls::secure_by_pin(stream, pin).await;
            Connection::over(secured.map_err(|it| it.to_string())?).await
        }
        None => Connection::over(stream).await,
    };
    opened.map_err(|it| it.to_string())
}

/// Half of the server's own limit: a request that crossed with its hanging up would have an unknown
/// outcome.
fn idle_time(headers: &HeaderMap) -> Duration {
    let header = headers.get("keep-alive").and_then(|it| it.to_str().ok());
    let seconds = header.and_then(|it| it.strip_prefix("timeout=")?.parse().ok());
    seconds.map_or(IDLE_TIME, |seconds| IDLE_TIME.min(Duration::from_secs(seconds) / 2))
}

fn broken(to: &NodeAddress, cause: impl std::fmt::Display) -> Unanswered {
    Unanswered::Unknown(format!("the connection to {} failed: {cause}", to.address))
}
