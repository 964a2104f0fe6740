//! The whole bus, on a simulated disk, with clocks that tests move.

mod browse;
mod dead_letters;
mod folder;
mod handlers;
mod leases;
mod order;
mod prerequisites;
mod publish;
mod retention;
mod rig;
mod routing;
mod storage;
mod subscriptions;
mod time;
