//! The real binary, against a real server on loopback.
#![cfg(unix)]

mod harness;
mod usage;
