//! Topics, subscriptions and partitions while the bus runs, and the look-ups that find them.

pub(crate) mod attempts;
pub(crate) mod backup_gate;
pub(crate) mod breaker;
pub(crate) mod catalog;
pub(crate) mod events;
pub(crate) mod listing;
pub(crate) mod matcher;
pub(crate) mod partition;
pub(crate) mod pressure_watch;
pub(crate) mod replay;
pub(crate) mod selector;
pub(crate) mod source;
pub(crate) mod subscription;
pub(crate) mod tokens;
pub(crate) mod topic;
pub(crate) mod topic_log;
pub(crate) mod vitals;
