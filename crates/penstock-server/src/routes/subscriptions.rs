//! `/v1/subscriptions` and `/v1/subscribers`

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use penstock::{Action, Bus, Secret, SubscriptionInfo};
use penstock_core::access::Kind;

use super::settings::{Edit, Mode, saved};
use crate::body::read_settings;
use crate::problem::{Reply, json};
use crate::request::{Name, NoQuery, Query};

pub(super) async fn list(State(bus): State<Bus>, mut query: Query) -> Reply {
    let paging = query.paging()?;
    query.finish()?;
    Ok(json(&bus.subscriptions(&paging).await?))
}

pub(super) async fn get(State(bus): State<Bus>, Name(name): Name, _: NoQuery) -> Reply {
    Ok(json(&bus.subscription(&name).await?))
}

pub(super) async fn put(
    State(bus): State<Bus>,
    Name(name): Name,
    query: Query,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    save(&bus, &name, query.force()?, Mode::of_put(&headers), body).await
}

pub(super) async fn patch(
    State(bus): State<Bus>,
    Name(name): Name,
    query: Query,
    body: Body,
) -> Reply {
    save(&bus, &name, query.force()?, Mode::Merge, body).await
}

async fn save(bus: &Bus, name: &str, force: bool, mode: Mode, body: Body) -> Reply {
    let (edit, _memory) = Edit::read(bus, "subscription", name, mode, body).await?;
    let edit = move |existing| edit.clone().apply(existing);
    Ok(saved(bus.edit_subscription(name, force, edit).await?))
}

pub(super) async fn delete(State(bus): State<Bus>, Name(name): Name, query: Query) -> Reply {
    bus.delete_subscription(&name, query.force()?).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn pause(State(bus): State<Bus>, Name(name): Name, _: NoQuery) -> Reply {
    Ok(pause_reply(&bus, &bus.pause(&name).await?))
}

pub(super) async fn resume(State(bus): State<Bus>, Name(name): Name, _: NoQuery) -> Reply {
    Ok(pause_reply(&bus, &bus.resume(&name).await?))
}

/// `operate` alone does not show settings or stats.
fn pause_reply(bus: &Bus, info: &SubscriptionInfo) -> Response {
    let SubscriptionInfo { name, id, created_at, paused, .. } = info;
    match bus.rights().allows(Action::Inspect, Kind::Subscription, name) {
        true => json(info),
        false => json(
            &serde_json::json!({"name": name, "id": id, "created_at": created_at, "paused": paused}),
        ),
    }
}

pub(super) async fn secret(State(bus): State<Bus>, Name(name): Name, _: NoQuery) -> Reply {
    Ok(secret_reply(&bus.secret(&name).await?))
}

pub(super) async fn rotate_secret(
    State(bus): State<Bus>,
    Name(name): Name,
    _: NoQuery,
    body: Body,
) -> Reply {
    let (rotation, _memory) = read_settings(&bus, body).await?;
    Ok(secret_reply(&bus.rotate_secret(&name, rotation).await?))
}

fn secret_reply(secret: &Secret) -> Response {
    let body = json(&serde_json::json!({"secret": secret}));
    ([(header::CACHE_CONTROL, "no-store")], body).into_response()
}

pub(super) async fn checkpoints(
    State(bus): State<Bus>,
    Name(name): Name,
    mut query: Query,
) -> Reply {
    let paging = query.paging()?;
    query.finish()?;
    Ok(json(&paging.page_of(bus.checkpoints(&name).await?)?))
}

pub(super) async fn subscriber(State(bus): State<Bus>, Name(name): Name, _: NoQuery) -> Reply {
    Ok(json(&bus.subscriber(&name).await?))
}
