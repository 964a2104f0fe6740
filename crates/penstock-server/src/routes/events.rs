//! `/v1/events`

use axum::extract::State;
use penstock::{Bus, EventFilter};

use crate::problem::{Reply, json};
use crate::request::Query;

pub(super) async fn list(State(bus): State<Bus>, mut query: Query) -> Reply {
    let (paging, mut filter) = (query.paging()?, EventFilter::default());
    filter.kind = query.take("type")?;
    filter.subscription = query.take("subscription")?;
    filter.since = query.time("since")?;
    query.finish()?;
    Ok(json(&bus.events(&filter, &paging).await?))
}
