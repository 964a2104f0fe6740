//! The memory allocator, and how soon it gives memory back.

use mimalloc::sys::mi_option_purge_delay;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default freed memory is kept for a second, which in a flood of dead letters or of webhooks is
/// tens of MiB. Keeping it this long costs no more CPU.
const KEPT_MS: std::ffi::c_long = 25;
const ROOMY_BUDGET_BYTES: u64 = 256 << 20;

/// Under a small budget, freed memory goes back to the system at once.
pub fn keep_within(budget_bytes: u64) {
    let delay_ms = if budget_bytes < ROOMY_BUDGET_BYTES { 0 } else { KEPT_MS };
    mimalloc::option_set(mi_option_purge_delay, delay_ms);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_budget_gives_freed_memory_back_at_once() {
        keep_within(256 << 20);
        assert!(mimalloc::option_get(mi_option_purge_delay) > 0);
        keep_within(128 << 20);
        assert_eq!(mimalloc::option_get(mi_option_purge_delay), 0);
    }
}
