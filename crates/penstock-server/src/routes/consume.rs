//! Pulling and acking.

use axum::body::Body;
use axum::extract::State;
use penstock::Bus;

use crate::problem::{Reply, json, json_text};
use crate::request::{Name, NoQuery, parse, read_json_body};

/// About what a message's fields add to its payload.
const ENVELOPE_BYTES: usize = 400;

pub(super) async fn pull(
    State(bus): State<Bus>,
    Name(name): Name,
    _: NoQuery,
    body: Body,
) -> Reply {
    let pull = parse(&read_json_body(body).await?)?;
    let pulled = bus.pull(&name, pull).await?;
    let size: usize = pulled.messages.iter().map(|it| it.payload().len() + ENVELOPE_BYTES).sum();
    let mut out = Vec::with_capacity(size + 32);
    out.extend_from_slice(br#"{"messages":["#);
    for delivery in &pulled.messages {
        delivery.write_json(&mut out);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(br#"],"stale":"#);
    serde_json::to_writer(&mut out, &pulled.stale).expect("receipts are plain text");
    out.push(b'}');
    Ok(json_text(out))
}

pub(super) async fn settle(
    State(bus): State<Bus>,
    Name(name): Name,
    _: NoQuery,
    body: Body,
) -> Reply {
    let settle = parse(&read_json_body(body).await?)?;
    Ok(json(&bus.settle(&name, settle).await?))
}
