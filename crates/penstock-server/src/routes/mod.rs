//! Every route, and what it needs of a token.

mod consume;
mod dead_letters;
mod events;
mod messages;
mod operations;
mod publish;
mod replays;
mod settings;
mod subscriptions;
mod tokens;
mod topics;

use axum::extract::State;
use axum::http::Method;
use penstock::Action::{Admin, Consume, Inspect, Operate, Publish, Read, Subscribe};
use penstock::{Bus, Error};
use penstock_core::access::Kind::{Subscription, Topic};

use crate::guard::Need::{Everywhere, Named, Nothing, Token, Touched};
use crate::guard::Routes;
use crate::problem::{Reply, json};

const GET: Method = Method::GET;
const PUT: Method = Method::PUT;
const POST: Method = Method::POST;
const PATCH: Method = Method::PATCH;
const DELETE: Method = Method::DELETE;

#[rustfmt::skip]
pub(crate) fn all() -> Routes {
    use {dead_letters as dead, subscriptions as subs};
    let (topic, sub) = (|action| Named(action, Topic), |action| Named(action, Subscription));
    let (admin, some_sub) = (Everywhere(Admin), |action| Touched(action, Subscription));
    let mut r = Routes::default();

    r.add(GET, "/v1/topics", Token, topics::list);
    r.add(GET, "/v1/topics/{name}", topic(Inspect), topics::get);
    r.add(PUT, "/v1/topics/{name}", topic(Admin), topics::put);
    r.add(PATCH, "/v1/topics/{name}", topic(Admin), topics::patch);
    r.add(DELETE, "/v1/topics/{name}", topic(Admin), topics::delete);
    r.add(POST, "/v1/topics/{name}/messages", topic(Publish), publish::one);
    r.add(POST, "/v1/topics/{name}/batch", topic(Publish), publish::batch);
    r.add(GET, "/v1/topics/{name}/messages", topic(Read), messages::browse);
    r.add(GET, "/v1/messages/{id}", Touched(Read, Topic), messages::trace);

    r.add(GET, "/v1/subscriptions", Token, subs::list);
    r.add(GET, "/v1/subscriptions/{name}", sub(Inspect), subs::get);
    r.add(PUT, "/v1/subscriptions/{name}", sub(Subscribe), subs::put);
    r.add(PATCH, "/v1/subscriptions/{name}", sub(Subscribe), subs::patch);
    r.add(DELETE, "/v1/subscriptions/{name}", sub(Subscribe), subs::delete);
    r.add(POST, "/v1/subscriptions/{name}/pause", sub(Operate), subs::pause);
    r.add(POST, "/v1/subscriptions/{name}/resume", sub(Operate), subs::resume);
    r.add(GET, "/v1/subscriptions/{name}/secret", sub(Subscribe), subs::secret);
    r.add(POST, "/v1/subscriptions/{name}/secret/rotate", sub(Subscribe), subs::rotate_secret);
    r.add(GET, "/v1/subscriptions/{name}/checkpoints", sub(Inspect), subs::checkpoints);
    r.add(POST, "/v1/subscriptions/{name}/pull", sub(Consume), consume::pull);
    r.add(POST, "/v1/subscriptions/{name}/ack", sub(Consume), consume::settle);
    r.add(GET, "/v1/subscribers/{name}", some_sub(Inspect), subs::subscriber);

    r.add(GET, "/v1/dead-letters", Token, dead::list);
    r.add(GET, "/v1/dead-letters/causes", Token, dead::causes);
    r.add(GET, "/v1/dead-letters/{id}", some_sub(Read), dead::get);
    r.add(POST, "/v1/dead-letters/retry", some_sub(Operate), dead::retry);
    r.add(POST, "/v1/dead-letters/resolve", some_sub(Operate), dead::resolve);
    r.add(POST, "/v1/dead-letters/discard", some_sub(Operate), dead::discard);
    r.add(POST, "/v1/dead-letters/redirect", some_sub(Operate), dead::redirect);

    r.add(GET, "/v1/replays", admin, replays::list);
    r.add(POST, "/v1/replays", admin, replays::start);
    r.add(GET, "/v1/replays/{id}", admin, replays::get);
    r.add(DELETE, "/v1/replays/{id}", admin, replays::cancel);

    r.add(GET, "/v1/tokens", admin, tokens::list);
    r.add(POST, "/v1/tokens", admin, tokens::create);
    r.add(DELETE, "/v1/tokens/{id}", admin, tokens::revoke);
    r.add(GET, "/v1/events", admin, events::list);
    r.add(GET, "/v1/backup", admin, operations::backup);
    r.add(GET, "/metrics", Everywhere(Inspect), operations::metrics);

    r.add(GET, "/healthz", Nothing, async || json(&serde_json::json!({"status": "ok"})));
    r.add(GET, "/readyz", Nothing, ready);
    r
}

async fn ready(State(bus): State<Bus>) -> Reply {
    // Anyone may ask, so the cause, which can name files, is left to the log.
    bus.readiness().map_err(|_| Error::unavailable("the bus cannot store just now"))?;
    Ok(json(&serde_json::json!({"status": "ready"})))
}
