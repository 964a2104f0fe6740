//! The one way in. A handler is reached only through [`Routes`], and all that it is given of the
//! bus is the [`Caller`] for its request's token.
//!
//! A `Caller` checks each call for itself. The check here is the same one, made early, so that a
//! request without the right is refused before its body is read.

use std::fmt;
use std::sync::Arc;

use axum::extract::{FromRef, Request};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::IntoResponse;
use penstock::Gate;
use penstock_core::access::Operation;

use crate::openapi::About;
use crate::problem::Reply;
use crate::request::{check_transfer_coding, is_gzip};
use crate::router::Router;

/// How much of a refused request's path its event keeps.
const PATH_BYTES: usize = 400;

pub(crate) type Caller = penstock::Caller<RequestLine>;

/// What the event of a denial says of the request, and how its body is to be read.
#[derive(Clone)]
pub(crate) struct RequestLine {
    method: Method,
    uri: Uri,
    pub is_gzip: bool,
}

impl RequestLine {
    fn of(request: &Request) -> Self {
        Self { method: request.method().clone(), uri: request.uri().clone(), is_gzip: false }
    }
}

impl fmt::Display for RequestLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.uri.path();
        write!(f, "{} {}", self.method, &path[..path.floor_char_boundary(PATH_BYTES)])
    }
}

/// What a handler is given beside the request.
#[derive(Clone)]
pub(crate) struct Call {
    caller: Caller,
    /// The variable part of the path.
    pub name: String,
}

impl FromRef<Call> for Caller {
    fn from_ref(call: &Call) -> Self {
        call.caller.clone()
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let value = headers.get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, token) = value.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

async fn serve<T>(
    gate: &Gate,
    route: &'static str,
    operation: Option<Operation>,
    handler: impl Handler<T, Call>,
    request: Request,
    name: String,
) -> Reply {
    let mut line = RequestLine::of(&request);
    let Some(operation) = operation else {
        let caller = gate.anonymous(route, line);
        return Ok(handler.call(request, Call { caller, name }).await);
    };
    // Of the open routes only a source reads a body, and it refuses codings itself, to count them.
    check_transfer_coding(&request)?;
    let is_gzip = is_gzip(&request);
    line.is_gzip = is_gzip == Ok(true);
    let caller = match bearer_token(request.headers()) {
        Some(token) => gate.caller(token, route, line)?,
        None => gate.anonymous(route, line),
    };
    caller.authorize(operation, &name)?;
    is_gzip?;
    let response = handler.call(request, Call { caller: caller.clone(), name }).await;
    // A body that cannot be parsed never reaches the operation's own check. A token that ended
    // while the body was on its way is still told that, and not what is wrong with the body.
    if matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) {
        caller.authenticate()?;
    }
    Ok(response)
}

/// A route, with what the OpenAPI document says of it.
pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    /// `None` if it needs no token.
    pub operation: Option<Operation>,
    pub about: About,
    mount: Box<Mount>,
}

/// Adds a route's handler to a router, behind a gate.
type Mount = dyn FnOnce(&mut Router, Arc<Gate>);

/// Routes, each behind its check and with its description.
#[derive(Default)]
pub(crate) struct Routes(Vec<Route>);

impl Routes {
    /// Adds a route whose handler performs an operation.
    pub fn add<T: 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        operation: Operation,
        handler: impl Handler<T, Call>,
        about: About,
    ) {
        self.push(method, path, Some(operation), handler, about);
    }

    /// Adds a route that needs no token. Its handler gets the anonymous caller, which has no rights.
    pub fn add_open<T: 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Call>,
        about: About,
    ) {
        self.push(method, path, None, handler, about);
    }

    fn push<T: 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        operation: Option<Operation>,
        handler: impl Handler<T, Call>,
        about: About,
    ) {
        let routed = method.clone();
        let mount = Box::new(move |router: &mut Router, gate: Arc<Gate>| {
            router.add(routed, path, move |request, name| {
                let gate = Arc::clone(&gate);
                let handler = handler.clone();
                Box::pin(async move {
                    serve(&gate, path, operation, handler, request, name).await.into_response()
                })
            });
        });
        self.0.push(Route { method, path, operation, about, mount });
    }

    pub fn listed(&self) -> &[Route] {
        &self.0
    }

    pub fn into_router(self, gate: Gate) -> Router {
        let gate = Arc::new(gate);
        let mut router = Router::default();
        for route in self.0 {
            (route.mount)(&mut router, Arc::clone(&gate));
        }
        router
    }
}
