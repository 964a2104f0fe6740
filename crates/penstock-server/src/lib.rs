//! The HTTP API of the Penstock event bus.
