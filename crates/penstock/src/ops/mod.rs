//! What operators ask of the bus, and the housekeeping that it does for itself.

pub(crate) mod backpressure;
pub(crate) mod backup;
pub(crate) mod browse;
pub(crate) mod controls;
pub(crate) mod dead_letters;
pub(crate) mod erase;
mod filter_trial;
pub(crate) mod leader;
pub(crate) mod notices;
pub(crate) mod replay;
pub(crate) mod retention;
pub(crate) mod trace;
pub(crate) mod upkeep;
