//! A durable, ordered event bus to embed in a Rust program.
//!
//! ```
//! # #[cfg(feature = "bus")]
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! use penstock::{Bus, Message, Pull, Settle, SubscriptionSettings, TopicSettings};
//!
//! let bus = Bus::in_memory().await?; // or Bus::open("data")
//! bus.put_topic("orders", TopicSettings::default().ordered(true)).await?;
//! bus.put_subscription("charge", SubscriptionSettings::new(["orders"])).await?;
//! bus.publish("orders", Message::json(&[19, 99])?.key("order-7")).await?;
//!
//! for delivery in bus.pull("charge", Pull::default()).await?.messages {
//!     assert_eq!(delivery.payload(), b"[19,99]");
//!     bus.settle("charge", Settle::default().ack(delivery.receipt())).await?;
//! }
//! bus.close().await
//! # }).unwrap();
//! ```
//!
//! With default features off, only the small synchronous queues of [`local`] are built. The
//! feature `bus` adds the durable bus, and `webhooks` the HTTP and TLS client that pushes from it.
//! The feature `postgres` lets several nodes share one bus in a database.
//!
//! Items that this reference hides serve the other Penstock crates, and may change in any release.

#[doc(inline)]
pub use penstock_core::local;

#[cfg(feature = "bus")]
mod backup;
#[cfg(feature = "bus")]
mod bus;
#[cfg(feature = "bus")]
mod clock;
#[cfg(feature = "bus")]
mod data_folder;
#[cfg(feature = "postgres")]
mod database;
#[cfg(feature = "bus")]
mod engine;
#[cfg(feature = "bus")]
mod ids;
#[cfg(feature = "bus")]
mod keyring;
#[cfg(feature = "bus")]
mod machine_memory;
#[cfg(feature = "bus")]
mod message;
#[cfg(feature = "bus")]
mod network;
#[cfg(any(feature = "webhooks", feature = "postgres"))]
mod outbound;
#[cfg(feature = "bus")]
mod scratch;
#[cfg(feature = "bus")]
mod seal;
#[cfg(feature = "bus")]
mod store;
#[cfg(all(test, feature = "bus"))]
mod tests;
#[cfg(feature = "bus")]
mod webhook;

#[cfg(feature = "postgres")]
pub use database::{Database, Node};
#[cfg(feature = "bus")]
#[doc(inline)]
pub use penstock_core::api::*;
#[cfg(feature = "bus")]
pub use {
    backup::{Backup, Contents},
    bus::{Bus, Options},
    data_folder::DataFolder,
    engine::{CheckReport, Loss, Purpose, Reservation, Worker},
    message::{Delivery, StoredMessage},
};
#[cfg(feature = "bus")]
#[doc(hidden)]
pub use {
    bus::{Caller, Gate, NodeCaller, NodeGate, PauseReply},
    engine::{Readings, SubscriptionReading, TopicReading},
    store::files::SyncTimes,
};
