//! The question that a sender of CloudEvents asks before it posts to a URL.

use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::IntoResponse;
use penstock_core::limits;

use crate::problem::Reply;
use crate::request::Name;

/// The methods of a topic's `/messages`, as a 405 lists them.
const METHODS: &str = "POST,GET,HEAD,OPTIONS";

/// A sender need not show its token here, so the answer is the same whether the topic exists or not.
pub(crate) async fn handshake(Name(topic): Name, request: HeaderMap) -> Reply {
    limits::check_name("topic", &topic)?;
    let mut headers = HeaderMap::new();
    headers.insert(header::ALLOW, HeaderValue::from_static(METHODS));
    if let Some(origin) = request.get("webhook-request-origin") {
        headers.insert("webhook-allowed-origin", origin.clone());
        headers.insert("webhook-allowed-rate", HeaderValue::from_static("*"));
    }
    Ok(headers.into_response())
}
