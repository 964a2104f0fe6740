//! What a program or a front end holds: the bus, and the tools for stores that no bus has open.

pub(crate) mod bus;
pub(crate) mod data_folder;
#[cfg(feature = "postgres")]
pub(crate) mod database;
mod machine_memory;
pub(crate) mod salvage;
