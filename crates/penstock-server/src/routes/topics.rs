//! `/v1/topics`

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use penstock::Bus;

use super::settings::{Edit, Mode, saved};
use crate::problem::{Reply, json};
use crate::request::{Name, NoQuery, Query};

pub(super) async fn list(State(bus): State<Bus>, mut query: Query) -> Reply {
    let paging = query.paging()?;
    query.finish()?;
    Ok(json(&bus.topics(&paging).await?))
}

pub(super) async fn get(State(bus): State<Bus>, Name(name): Name, _: NoQuery) -> Reply {
    Ok(json(&bus.topic(&name).await?))
}

pub(super) async fn put(
    State(bus): State<Bus>,
    Name(name): Name,
    _: NoQuery,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    save(&bus, &name, Mode::of_put(&headers), body).await
}

pub(super) async fn patch(
    State(bus): State<Bus>,
    Name(name): Name,
    _: NoQuery,
    body: Body,
) -> Reply {
    save(&bus, &name, Mode::Merge, body).await
}

async fn save(bus: &Bus, name: &str, mode: Mode, body: Body) -> Reply {
    let (edit, _memory) = Edit::read(bus, "topic", name, mode, body).await?;
    Ok(saved(bus.edit_topic(name, |existing| edit.apply(existing)).await?))
}

pub(super) async fn delete(State(bus): State<Bus>, Name(name): Name, query: Query) -> Reply {
    bus.delete_topic(&name, query.force()?).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
