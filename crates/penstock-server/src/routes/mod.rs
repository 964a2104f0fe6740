//! Every route.

mod consume;
mod dead_letters;
mod events;
mod messages;
mod publish;
mod replays;
mod settings;
mod subscriptions;
mod topics;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::{get, post};
use penstock::{Bus, Error};

use crate::auth::AdminToken;
use crate::problem::{Problem, Reply, json};

pub(crate) fn router(bus: Bus, admin_token: AdminToken) -> Router {
    use subscriptions as subs;
    let guarded = Router::new()
        .route("/v1/topics", get(topics::list))
        .route(
            "/v1/topics/{name}",
            get(topics::get).put(topics::put).patch(topics::patch).delete(topics::delete),
        )
        .route("/v1/topics/{name}/messages", post(publish::one).get(messages::browse))
        .route("/v1/topics/{name}/batch", post(publish::batch))
        .route("/v1/messages/{id}", get(messages::trace))
        .route("/v1/subscriptions", get(subs::list))
        .route(
            "/v1/subscriptions/{name}",
            get(subs::get).put(subs::put).patch(subs::patch).delete(subs::delete),
        )
        .route("/v1/subscriptions/{name}/pause", post(subs::pause))
        .route("/v1/subscriptions/{name}/resume", post(subs::resume))
        .route("/v1/subscriptions/{name}/secret", get(subs::secret))
        .route("/v1/subscriptions/{name}/secret/rotate", post(subs::rotate_secret))
        .route("/v1/subscriptions/{name}/checkpoints", get(subs::checkpoints))
        .route("/v1/subscriptions/{name}/pull", post(consume::pull))
        .route("/v1/subscriptions/{name}/ack", post(consume::settle))
        .route("/v1/subscribers/{name}", get(subs::subscriber))
        .route("/v1/dead-letters", get(dead_letters::list))
        .route("/v1/dead-letters/retry", post(dead_letters::retry))
        .route("/v1/dead-letters/resolve", post(dead_letters::resolve))
        .route("/v1/dead-letters/discard", post(dead_letters::discard))
        .route("/v1/dead-letters/redirect", post(dead_letters::redirect))
        .route("/v1/dead-letters/causes", get(dead_letters::causes))
        .route("/v1/dead-letters/{id}", get(dead_letters::get))
        .route("/v1/replays", post(replays::start).get(replays::list))
        .route("/v1/replays/{id}", get(replays::get).delete(replays::cancel))
        .route("/v1/events", get(events::list))
        .route_layer(from_fn_with_state(admin_token, authenticate));
    guarded
        .route("/healthz", get(async || json(&serde_json::json!({"status": "ok"}))))
        .route("/readyz", get(ready))
        .fallback(async |uri: Uri| Problem::from(Error::not_found("route", uri.path())))
        .method_not_allowed_fallback(wrong_method)
        .with_state(bus.acting_as("admin"))
}

async fn authenticate(State(token): State<AdminToken>, request: Request, next: Next) -> Reply {
    token.check(request.headers())?;
    Ok(next.run(request).await)
}

async fn ready(State(bus): State<Bus>) -> Reply {
    // Anyone may ask, so the cause, which can name files, is left to the log.
    bus.readiness().map_err(|_| Error::unavailable("the bus cannot store just now"))?;
    Ok(json(&serde_json::json!({"status": "ready"})))
}

async fn wrong_method(method: Method, uri: Uri) -> Problem {
    let error = Error::invalid(format!("{} does not take {method}", uri.path()));
    Problem::with_status(StatusCode::METHOD_NOT_ALLOWED, error)
}
