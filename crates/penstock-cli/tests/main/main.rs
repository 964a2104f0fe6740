//! The real binary, against a real server on loopback.
#![cfg(unix)]

mod client;
mod consume;
mod fixtures;
mod harness;
mod publish;
mod receiver;
mod settings;
mod trace;
mod usage;
mod webhook_requests;
mod webhook_settings;
