//! A typed HTTP client for the Penstock event bus.
