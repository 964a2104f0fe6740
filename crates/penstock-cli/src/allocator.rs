//! The memory allocator, and how soon it gives memory back.

use mimalloc::sys::mi_option_purge_delay;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The allocator keeps freed memory for a second. In a flood of dead letters that is about 60 MiB,
/// which a smaller budget has no room for.
const ROOMY_BUDGET_BYTES: u64 = 256 << 20;

/// Under a small budget, freed memory goes back to the system at once.
pub fn keep_within(budget_bytes: u64) {
    if budget_bytes < ROOMY_BUDGET_BYTES {
        mimalloc::option_set(mi_option_purge_delay, 0);
    }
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
