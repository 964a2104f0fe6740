//! redb's view of its file, with a checksum after every page.
//!
//! redb checks its own checksums only when it repairs, so a flipped bit in a branch page could hide
//! keys. Checking each page as it is read covers the whole tree, and opening need not walk it.
//!
//! The sizes here follow redb's own layout, so the workspace pins its version.

use std::fmt;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use crate::store::disk::dir::Handle;
use crate::store::disk::frames::u32_at;
use crate::store::{StoreError, StoreResult};

const PAGE: usize = 4096;
const CRC: usize = 4;
pub(super) const STORED_PAGE: usize = PAGE + CRC;
/// Page 0 holds only redb's header, the one thing that it overwrites while in use. The header and
/// its checksum fit one sector, so that they change together.
const HEADER: usize = 512 - CRC;
/// Bounds the buffer for reading a large value.
const PAGES_PER_READ: usize = 64;

pub(super) struct Pages {
    file: Handle,
    first_failure: Mutex<Option<StoreError>>,
}

fn checksum(number: u64, page: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(number as u32);
    crc.update(page);
    crc.finalize()
}

impl Pages {
    pub fn new(file: Handle) -> Arc<Pages> {
        Arc::new(Pages { file, first_failure: Mutex::new(None) })
    }

    /// The failure behind an error from redb. If no file call failed, the contents are at fault.
    pub fn explain(&self, problem: String) -> StoreError {
        self.first_failure.lock().clone().unwrap_or_else(|| self.file.damaged(0, problem))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> StoreResult<()> {
        if offset == 0 && out.len() <= HEADER {
            let stored = self.file.read(0, HEADER + CRC)?;
            out.copy_from_slice(&self.checked(0, &stored)?[..out.len()]);
            return Ok(());
        }
        let mut number = self.first_page(offset, out.len())?;
        for chunk in out.chunks_mut(PAGE * PAGES_PER_READ) {
            let stored_len = chunk.len() / PAGE * STORED_PAGE;
            let stored = self.file.read(number * STORED_PAGE as u64, stored_len)?;
            for (page, stored) in chunk.chunks_mut(PAGE).zip(stored.chunks(STORED_PAGE)) {
                page.copy_from_slice(self.checked(number, stored)?);
                number += 1;
            }
        }
        Ok(())
    }

    fn checked<'a>(&self, number: u64, stored: &'a [u8]) -> StoreResult<&'a [u8]> {
        let (page, crc) = stored.split_at(stored.len() - CRC);
        if checksum(number, page) != u32_at(crc, 0) {
            return Err(self
                .file
                .damaged(number * STORED_PAGE as u64, "a page fails its checksum"));
        }
        Ok(page)
    }

    fn write(&self, offset: u64, data: &[u8]) -> StoreResult<()> {
        if offset == 0 && data.len() <= HEADER {
            let mut header = data.to_vec();
            header.resize(HEADER, 0);
            header.extend(checksum(0, &header).to_le_bytes());
            return self.file.write(0, [&header[..]]);
        }
        let first = self.first_page(offset, data.len())?;
        let pages = data.chunks(PAGE);
        let crcs = (first..).zip(pages.clone()).map(|(number, page)| checksum(number, page));
        let crcs: Vec<_> = crcs.map(u32::to_le_bytes).collect();
        let parts = pages.zip(&crcs).flat_map(|(page, crc)| [page, crc]);
        self.file.write(first * STORED_PAGE as u64, parts)
    }

    fn first_page(&self, offset: u64, len: usize) -> StoreResult<u64> {
        if offset == 0 || !offset.is_multiple_of(PAGE as u64) || !len.is_multiple_of(PAGE) {
            return Err(self.file.damaged(offset, "the tree refers to part of a page"));
        }
        Ok(offset / PAGE as u64)
    }

    fn report<T>(&self, result: StoreResult<T>) -> Result<T, BackendError> {
        result.map_err(|error| {
            self.first_failure.lock().get_or_insert_with(|| error.clone());
            io::Error::other(error).into()
        })
    }
}

pub(super) struct Backend(pub Arc<Pages>);

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.file.path.fmt(formatter)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.report(self.0.file.len())? / STORED_PAGE as u64 * PAGE as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.report(self.0.read(offset, out))
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.report(self.0.file.set_len(len.div_ceil(PAGE as u64) * STORED_PAGE as u64))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.report(self.0.file.sync())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.report(self.0.write(offset, data))
    }
}
