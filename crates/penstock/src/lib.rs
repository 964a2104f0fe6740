//! A durable, ordered event bus to embed in a Rust program.

#[cfg(feature = "bus")]
mod scratch;
#[cfg(feature = "bus")]
mod store;

#[doc(inline)]
pub use penstock_core::local;
