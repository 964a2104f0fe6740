//! The limit on open files, which connections share with storage and webhooks.

/// Kept for segment files, the database and connections that are being refused.
const RESERVED: u64 = 512;

/// Raises the soft limit to the hard one, and returns how many of `wanted` connections it allows.
pub fn room_for_connections(wanted: u32) -> u32 {
    let Some(limit) = raise_limit() else { return wanted };
    // The bus keeps its webhooks within a quarter of the limit.
    let room = (limit - limit / 4 - RESERVED.min(limit / 4)).min(wanted.into()) as u32;
    if room < wanted {
        tracing::warn!(
            "the limit of {limit} open files leaves room for {room} connections, not {wanted}"
        );
    }
    room
}

#[cfg(unix)]
fn raise_limit() -> Option<u64> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    /// macOS reports no hard limit, and may refuse a soft one above this.
    const OPEN_MAX: u64 = 10_240;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = maximum.unwrap_or(OPEN_MAX).max(current?);
    let outcome = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
    outcome.map_or(current, |()| Some(raised))
}

#[cfg(not(unix))]
fn raise_limit() -> Option<u64> {
    None
}
