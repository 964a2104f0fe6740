//! The one way in. A handler is reached only through [`Routes`], which takes its [`Need`] with it,
//! and the only bus that it can get is the one for its caller's token.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::{FromRef, Request};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use penstock::{Action, Bus, Error, ErrorKind, Result};
use penstock_core::access::Kind;

use crate::auth::AdminToken;
use crate::openapi::About;
use crate::problem::Problem;
use crate::request::check_encoding;
use crate::router::Router;

/// How much of a refused request's path its event keeps.
const PATH_BYTES: usize = 400;

/// What a route asks of a request's token.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Need {
    /// Nothing, not even that there is one.
    Nothing,
    /// Only that it is valid. The bus lists what the token may see.
    Token,
    /// The action on the topic or subscription that the path names, whether or not it exists.
    Named(Action, Kind),
    /// The action on something. The bus finds what the request touches, and checks that.
    Touched(Action, Kind),
    /// The action on `*`.
    Everywhere(Action),
}

impl Need {
    fn check(self, caller: &Bus, name: &str) -> Result<()> {
        caller.check_token()?;
        let rights = caller.rights();
        match self {
            Self::Nothing | Self::Token => Ok(()),
            Self::Named(action, kind) => rights.check(action, kind, name),
            Self::Touched(action, kind) => rights.check_somewhere(action, kind),
            Self::Everywhere(action) => rights.check_everywhere(action),
        }
    }
}

/// What a handler is given beside the request.
#[derive(Clone)]
pub(crate) struct Call {
    bus: Bus,
    /// The variable part of the path.
    pub name: String,
}

impl FromRef<Call> for Bus {
    fn from_ref(call: &Call) -> Self {
        call.bus.clone()
    }
}

struct Gate {
    admin_token: AdminToken,
    admin: Bus,
    anonymous: Bus,
}

impl Gate {
    fn caller(&self, headers: &HeaderMap) -> Result<Cow<'_, Bus>> {
        let refused = |detail| Error::new(ErrorKind::Unauthenticated, detail);
        let value = headers.get(header::AUTHORIZATION).map(|value| value.as_bytes());
        let token = value
            .and_then(|value| value.split_at_checked("bearer ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
            .map(|(_, token)| token.trim_ascii())
            .ok_or_else(|| {
                refused("this needs a token, in the header Authorization: Bearer TOKEN")
            })?;
        if self.admin_token.is(token) {
            return Ok(Cow::Borrowed(&self.admin));
        }
        self.anonymous
            .for_token(token)
            .map(Cow::Owned)
            .ok_or_else(|| refused("the token is not valid"))
    }

    async fn serve<T>(
        self: Arc<Self>,
        (route, need): (&'static str, Need),
        handler: impl Handler<T, Call>,
        request: Request,
        name: String,
    ) -> Response {
        if matches!(need, Need::Nothing) {
            return handler.call(request, Call { bus: self.anonymous.clone(), name }).await;
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let caller = self.caller(request.headers());
        let allowed = caller.as_deref().map_err(Error::clone).and_then(|bus| {
            need.check(bus, &name)?;
            check_encoding(&request).map(|()| bus.clone())
        });
        let response = match allowed {
            Ok(bus) => handler.call(request, Call { bus, name }).await,
            Err(error) => Problem::from(error).into_response(),
        };
        let Some(error) = response.extensions().get::<Error>() else { return response };
        let caller = caller.as_deref().unwrap_or(&self.anonymous);
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let path = &uri.path()[..uri.path().floor_char_boundary(PATH_BYTES)];
            caller.record_denial(route, &format!("{method} {path}"), error.detail());
        }
        match error.nameless().filter(|_| !caller.rights().allows_everywhere(Action::Inspect)) {
            Some(error) => Problem::from(error).into_response(),
            None => response,
        }
    }
}

/// A route, with what the OpenAPI document says of it.
pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub need: Need,
    pub about: About,
    mount: Box<Mount>,
}

/// Adds a route's handler to a router, behind a gate.
type Mount = dyn FnOnce(&mut Router, Arc<Gate>);

/// Routes, each behind its check and with its description.
#[derive(Default)]
pub(crate) struct Routes(Vec<Route>);

impl Routes {
    pub fn add<T: 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        need: Need,
        handler: impl Handler<T, Call>,
        about: About,
    ) {
        let routed = method.clone();
        let mount = Box::new(move |router: &mut Router, gate: Arc<Gate>| {
            router.add(routed, path, move |request, name| {
                Box::pin(Arc::clone(&gate).serve((path, need), handler.clone(), request, name))
            });
        });
        self.0.push(Route { method, path, need, about, mount });
    }

    pub fn listed(&self) -> &[Route] {
        &self.0
    }

    pub fn into_router(self, bus: &Bus, admin_token: AdminToken) -> Router {
        let (admin, anonymous) = (bus.acting_as("admin"), bus.acting_as("anonymous"));
        let (gate, mut router) =
            (Arc::new(Gate { admin_token, admin, anonymous }), Router::default());
        self.0.into_iter().for_each(|route| (route.mount)(&mut router, Arc::clone(&gate)));
        router
    }
}
