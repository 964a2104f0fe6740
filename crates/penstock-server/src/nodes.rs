//! The route by which nodes call each other. It takes no token, and is no part of the API.

use std::time::Duration;

use axum::extract::Request;
use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use axum::response::IntoResponse;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use penstock::{Bus, Error, ErrorKind};

use crate::problem::Reply;
use crate::router::Router;

/// The node that calls has counted the body against its own memory budget.
const BODY_BYTES: usize = 64 << 20;

pub(crate) fn add_to(router: &mut Router, bus: Bus, idle_time: Duration) {
    router.add(Method::POST, "/nodes/v1", move |request, _| {
        let bus = bus.clone();
        Box::pin(async move { answer(&bus, request, idle_time).await.into_response() })
    });
}

async fn answer(bus: &Bus, request: Request, idle_time: Duration) -> Reply {
    let header = request.headers().get(AUTHORIZATION);
    let pass = header.and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    if !pass.is_some_and(|pass| bus.admits_node(pass)) {
        let detail = "this is only for the other nodes of this bus";
        return Err(Error::new(ErrorKind::Unauthenticated, detail).into());
    }
    let body = Limited::new(request.into_body(), BODY_BYTES).collect().await;
    let body = body.map_err(|error| match error.is::<LengthLimitError>() {
        true => Error::new(ErrorKind::TooLarge, format!("a call is over {BODY_BYTES} bytes")),
        false => Error::invalid(format!("cannot read the body: {error}")),
    })?;
    let keep_alive = [("keep-alive", format!("timeout={}", idle_time.as_secs()))];
    Ok((keep_alive, bus.answer_node(body.to_bytes()).await).into_response())
}
