//! Opening and keeping connections, for webhooks, other nodes and the database alike.

mod pool;
mod staggered;

pub(crate) use pool::{Body, Connection, Pool};
pub(crate) use staggered::first_to_connect;
