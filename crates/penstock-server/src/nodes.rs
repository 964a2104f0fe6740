//! The route by which nodes call each other. It takes no token, and is no part of the API.

use std::time::Duration;

use axum::extract::Request;
use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use axum::response::IntoResponse;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use penstock::{Error, ErrorKind, NodeGate};

use crate::problem::Reply;
use crate::router::Router;

/// The node that calls has counted the body against its own memory budget.
const BODY_BYTES: usize = 64 << 20;

pub(crate) fn add_to(router: &mut Router, gate: NodeGate, idle_time: Duration) {
    router.add(Method::POST, "/nodes/v1", move |request, _| {
        let gate = gate.clone();
        Box::pin(async move { answer(&gate, request, idle_time).await.into_response() })
    });
}

async fn answer(gate: &NodeGate, request: Request, idle_time: Duration) -> Reply {
    let header = request.headers().get(AUTHORIZATION);
    let pass = header.and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    let node = gate.admit(pass)?;
    let body = Limited::new(request.into_body(), BODY_BYTES).collect().await;
    let body = body.map_err(|error| {
        if error.is::<LengthLimitError>() {
            Error::new(ErrorKind::TooLarge, format!("a call is over {BODY_BYTES} bytes"))
        } else {
            Error::invalid(format!("cannot read the body: {error}"))
        }
    })?;
    let keep_alive = [("keep-alive", format!("timeout={}", idle_time.as_secs()))];
    Ok((keep_alive, node.answer(&body.to_bytes()).await).into_response())
}
