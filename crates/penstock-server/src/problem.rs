//! Replies, and the one place where an error becomes one.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use penstock::{Error, ErrorKind};
use serde::Serialize;

pub(crate) type Reply = Result<Response, Problem>;

/// An error as `application/problem+json`.
#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    error: Error,
}

impl Problem {
    pub fn with_status(status: StatusCode, error: Error) -> Self {
        Self { status, error }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::SchemaViolation | ErrorKind::EndpointUnreachable => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            ErrorKind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status, error }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, error } = self;
        let mut body = serde_json::json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": error.kind(),
            "detail": error.detail(),
        });
        if error.is_damage() {
            body["damaged"] = true.into();
        }
        if let Some(index) = error.index() {
            body["index"] = index.into();
        }
        let mut response = (status, json(&body)).into_response();
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, "application/problem+json");
        match error.kind() {
            ErrorKind::Unauthenticated => set(header::WWW_AUTHENTICATE, "Bearer"),
            ErrorKind::DiskFull => set(header::RETRY_AFTER, "5"),
            _ if error.is_transient() => set(header::RETRY_AFTER, "1"),
            _ => None,
        };
        response
    }
}

pub(crate) fn json(value: &impl Serialize) -> Response {
    json_text(serde_json::to_vec(value).expect("replies are plain data"))
}

pub(crate) fn json_text(body: impl Into<axum::body::Body>) -> Response {
    let mut response = Response::new(body.into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
