//! `/v1/tokens`

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use penstock::Bus;

use crate::body::read_settings;
use crate::problem::{Reply, json};
use crate::request::{Name, NoQuery, Query, from_value};

pub(super) async fn create(State(bus): State<Bus>, _: NoQuery, body: Body) -> Reply {
    let (settings, _memory) = read_settings(&bus, body).await?;
    let token = bus.create_token(from_value(settings)?).await?;
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], json(&token)).into_response())
}

pub(super) async fn list(State(bus): State<Bus>, mut query: Query) -> Reply {
    let paging = query.paging()?;
    query.finish()?;
    Ok(json(&bus.tokens(&paging).await?))
}

pub(super) async fn revoke(State(bus): State<Bus>, Name(id): Name, _: NoQuery) -> Reply {
    bus.revoke_token(&id).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
