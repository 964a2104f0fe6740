//! Reading stored messages.

use axum::extract::State;
use penstock::Browse;

use crate::guard::Caller;
use crate::problem::{Reply, json, json_text};
use crate::request::{Name, Query};

pub(super) async fn browse(
    State(caller): State<Caller>,
    Name(topic): Name,
    mut query: Query,
) -> Reply {
    let paging = query.paging()?;
    let mut browse = Browse::default();
    browse.since = query.time("since")?;
    browse.key = query.take("key")?;
    browse.filter = query.take("filter")?;
    browse.follow = query.take("follow")?.unwrap_or(false);
    query.finish()?;
    Ok(json(&caller.browse(&topic, &browse, &paging).await?))
}

pub(super) async fn trace(State(caller): State<Caller>, Name(id): Name, mut query: Query) -> Reply {
    let subscription: Option<String> = query.take("subscription")?;
    query.finish()?;
    let trace = caller.trace(&id, subscription.as_deref()).await?;
    let mut out = vec![b'{'];
    trace.message.write_json_members(&mut out);
    out.extend_from_slice(br#","trace":"#);
    serde_json::to_writer(&mut out, &trace.steps).expect("a trace is plain data");
    out.extend_from_slice(br#","unmatched":"#);
    serde_json::to_writer(&mut out, &trace.unmatched).expect("a trace is plain data");
    if trace.cancelled {
        out.extend_from_slice(br#","cancelled":true"#);
    }
    out.push(b'}');
    Ok(json_text(out))
}
