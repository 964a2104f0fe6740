//! The client against scripted servers on loopback, which fail in ways that a real one rarely
//! does. The `penstock-cli` tests run it against the real server.

mod batching;
mod mock;
mod retries;
mod wire;
