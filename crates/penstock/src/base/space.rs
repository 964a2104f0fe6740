//! How the last of a disk is shared out.
//!
//! As it fills, publishes stop at the *floor*. At half of that it is *short*, and whatever else would
//! make the state grow waits. Acks, and the work that frees space, go on from there into the reserve.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::store::StoreResult;
use crate::store::disk::Folder;

#[derive(Default)]
pub(crate) struct Space {
    /// What all logs hold, roughly.
    log_bytes: AtomicU64,
    is_low: AtomicBool,
    is_short: AtomicBool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct FreeSpace {
    pub bytes: u64,
    /// What publishes must leave: a twentieth of the space that the bus can use.
    floor_bytes: u64,
    pub reserve_bytes: u64,
    /// What the reserve lacks of its full size.
    owed_bytes: u64,
}

impl FreeSpace {
    /// What is kept from any write that does not free space.
    pub fn kept_bytes(self) -> u64 {
        self.floor_bytes + self.owed_bytes
    }
}

impl Space {
    /// Whether it was near the floor, or below it, at the last measurement.
    pub fn is_low(&self) -> bool {
        self.is_low.load(Relaxed)
    }

    /// As of the last measurement.
    pub fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    pub(super) fn measure(&self, folder: &Folder) -> StoreResult<FreeSpace> {
        let bytes = folder.free_bytes()?;
        let log_bytes = self.log_bytes.load(Relaxed);
        let usable = bytes.saturating_add(log_bytes);
        let floor_bytes = (usable / 20).clamp(8 << 20, 1 << 30);
        self.is_short.store(bytes < floor_bytes / 2, Relaxed);
        let reserve_bytes = folder.reserve_bytes();
        let owed_bytes = folder.wanted_reserve(log_bytes).saturating_sub(reserve_bytes);
        let free = FreeSpace { bytes, floor_bytes, reserve_bytes, owed_bytes };
        // A large publish is refused a little above the floor.
        self.is_low.store(bytes < 2 * free.kept_bytes(), Relaxed);
        Ok(free)
    }

    pub(super) async fn keep_reserve(&self, folder: Arc<Folder>, log_bytes: u64) {
        self.log_bytes.store(log_bytes, Relaxed);
        let Ok(free) = self.measure(&folder) else { return };
        let wanted = folder.wanted_reserve(log_bytes);
        let spare = free.bytes.saturating_sub(free.floor_bytes / 4 * 3);
        if folder.reserve_bytes() != wanted {
            let _ = tokio::task::spawn_blocking(move || folder.set_reserve(wanted, spare)).await;
        }
    }
}
