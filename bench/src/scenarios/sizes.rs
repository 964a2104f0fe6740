//! The flags that size the scenarios of scale.

use std::time::Duration;

use clap::value_parser;

use crate::duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Sizes")]
pub struct Sizes {
    /// The topics that share the load in busy-topics and busy-postgres
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u64).range(2..))]
    pub busy_topics: u64,
    /// The subscriptions in tenants, tenant-webhooks, endpoints and create
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(10..))]
    pub subscriptions: u64,
    /// The messages whose cost is measured in tenants and tenant-webhooks
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u64).range(10..))]
    pub messages: u64,
    /// The topics in wildcard
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..))]
    pub wildcard_topics: u64,
    /// The rows that are drained in outbox
    #[arg(long, value_name = "N", default_value_t = 300_000, value_parser = value_parser!(u64).range(1..))]
    pub outbox_rows: u64,
    /// The delayed messages in delays
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    pub delays: u64,
    /// The time over which they come due
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    pub spread: Duration,
    /// How long each of the three measurements in delays lasts
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub watch: Duration,
}
