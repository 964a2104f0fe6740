//! `/v1/dead-letters`

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use penstock::{Bus, DeadLetterFilter, Error};
use serde_json::{Map, Value};

use crate::body::read_settings;
use crate::problem::{Reply, json};
use crate::request::{Name, NoQuery, Query, from_value};

pub(super) async fn list(State(bus): State<Bus>, mut query: Query) -> Reply {
    let (paging, mut filter) = (query.paging()?, DeadLetterFilter::default());
    filter.subscription = query.take("subscription")?;
    filter.topic = query.take("topic")?;
    filter.category = query.take("category")?;
    filter.cause = query.take("cause")?;
    query.finish()?;
    Ok(json(&bus.dead_letters(&filter, &paging).await?))
}

pub(super) async fn get(State(bus): State<Bus>, Name(id): Name, _: NoQuery) -> Reply {
    Ok(json(&bus.dead_letter(&id).await?))
}

pub(super) async fn retry(State(bus): State<Bus>, _: NoQuery, body: Body) -> Reply {
    let (filter, _memory) = read_settings(&bus, body).await?;
    Ok(counted(bus.retry_dead_letters(&from_value(filter)?).await?))
}

pub(super) async fn resolve(State(bus): State<Bus>, _: NoQuery, body: Body) -> Reply {
    let (filter, _memory) = read_settings(&bus, body).await?;
    Ok(counted(bus.resolve_dead_letters(&from_value(filter)?).await?))
}

pub(super) async fn discard(State(bus): State<Bus>, _: NoQuery, body: Body) -> Reply {
    let (filter, _memory) = read_settings(&bus, body).await?;
    Ok(counted(bus.discard_dead_letters(&from_value(filter)?).await?))
}

pub(super) async fn redirect(State(bus): State<Bus>, _: NoQuery, body: Body) -> Reply {
    let (mut fields, _memory): (Map<String, Value>, _) = read_settings(&bus, body).await?;
    let Some(Value::String(to)) = fields.remove("to") else {
        return Err(Error::invalid("a redirect needs to, the name of a topic").into());
    };
    Ok(counted(bus.redirect_dead_letters(&from_value(fields.into())?, &to).await?))
}

pub(super) async fn causes(State(bus): State<Bus>, mut query: Query) -> Reply {
    let (paging, subscription) = (query.paging()?, query.take::<String>("subscription")?);
    query.finish()?;
    Ok(json(&bus.causes(subscription.as_deref(), &paging).await?))
}

fn counted(count: u64) -> Response {
    json(&serde_json::json!({ "count": count }))
}
