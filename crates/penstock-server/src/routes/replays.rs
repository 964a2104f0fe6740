//! `/v1/replays`

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use penstock::Bus;

use crate::body::read_settings;
use crate::problem::{Reply, json};
use crate::request::{Name, NoQuery, Query, from_value};

pub(super) async fn start(State(bus): State<Bus>, _: NoQuery, body: Body) -> Reply {
    let (replay, _memory) = read_settings(&bus, body).await?;
    Ok((StatusCode::ACCEPTED, json(&bus.start_replay(from_value(replay)?).await?)).into_response())
}

pub(super) async fn list(State(bus): State<Bus>, mut query: Query) -> Reply {
    let paging = query.paging()?;
    query.finish()?;
    Ok(json(&bus.replays(&paging).await?))
}

pub(super) async fn get(State(bus): State<Bus>, Name(id): Name, _: NoQuery) -> Reply {
    Ok(json(&bus.replay(&id).await?))
}

pub(super) async fn cancel(State(bus): State<Bus>, Name(id): Name, _: NoQuery) -> Reply {
    bus.cancel_replay(&id).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
