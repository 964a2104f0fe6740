//! A durable, ordered event bus to embed in a Rust program.

#[cfg(feature = "bus")]
mod store;
