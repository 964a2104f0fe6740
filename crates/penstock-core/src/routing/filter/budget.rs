//! The limit on what the loops and patterns of a filter may cost for one message.

/// A step stands for a few tens of nanoseconds, and a few tens of bytes of memory, at most.
const STEPS: usize = 1_000_000;
const BYTES_A_STEP: usize = 16;
/// What a new list, map or text costs before its contents.
const ALLOCATION_STEPS: usize = 4;

/// Each method gives `None`, which is an evaluation error, once the steps have run out.
pub(super) struct Budget {
    left: usize,
    /// Other tests are linear in the message, and are free. The index relies on that: a test that
    /// it finds false must make the filter false, whatever was spent before it.
    pub is_counting: bool,
}

impl Budget {
    pub fn new() -> Self {
        Self { left: STEPS, is_counting: false }
    }

    #[inline]
    pub fn spend(&mut self, steps: usize) -> Option<()> {
        if !self.is_counting {
            return Some(());
        }
        let left = self.left.checked_sub(steps);
        self.left = left.unwrap_or(0);
        left.map(drop)
    }

    #[inline]
    pub fn read(&mut self, bytes: usize) -> Option<()> {
        self.spend(bytes / BYTES_A_STEP)
    }

    pub fn make_text(&mut self, bytes: usize) -> Option<()> {
        self.spend(ALLOCATION_STEPS + bytes / BYTES_A_STEP)
    }

    pub fn make_items(&mut self, items: usize) -> Option<()> {
        self.spend(ALLOCATION_STEPS + items)
    }
}
