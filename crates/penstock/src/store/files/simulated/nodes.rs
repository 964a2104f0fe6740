//! Files and directories, each as the kernel's cache has it and as the disk does.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

const SECTOR: usize = 512;

pub(super) fn sector_start(offset: usize) -> usize {
    offset - offset % SECTOR
}

/// Decides which unsynced changes reached the disk: none, all, or a random share.
fn survival(rng: &mut Rng) -> impl FnMut() -> bool {
    let percent = [0, 50, 90, 100][rng.usize(..4)];
    move || rng.u8(..100) < percent
}

#[derive(Clone)]
pub(super) enum Node {
    File(Contents),
    Directory(Directory),
}

impl Node {
    pub fn cut_power(&mut self, rng: &mut Rng) {
        match self {
            Node::File(file) => {
                file.persist(survival(rng));
                let len = file.surviving_len(rng);
                resize(&mut file.durable, len);
                file.cached = file.durable.clone();
                file.resize_allocated(file.cached.len());
                file.lens = vec![file.cached.len()];
            }
            Node::Directory(directory) => {
                let mut survives = survival(rng);
                for change in directory.unsynced.drain(..).filter(|_| survives()) {
                    apply(&mut directory.durable, &change);
                }
                directory.entries = directory.durable.clone();
            }
        }
    }
}

/// Its clones share their bytes until they change.
#[derive(Clone)]
pub(super) struct Contents {
    pub cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    unsynced: Vec<Unsynced>,
    /// Every length since the last sync.
    lens: Vec<usize>,
    /// For each sector, whether it has space on the disk.
    allocated: Vec<bool>,
    allocated_sectors: usize,
    pub has_failed_sync: bool,
}

#[derive(Clone)]
enum Unsynced {
    /// Whole sectors from an offset, as they were cached after a write.
    Sectors(usize, Arc<[u8]>),
    Truncation(usize),
}

impl Default for Contents {
    fn default() -> Self {
        Self {
            cached: Arc::default(),
            durable: Arc::default(),
            unsynced: vec![],
            lens: vec![0],
            allocated: vec![],
            allocated_sectors: 0,
            has_failed_sync: false,
        }
    }
}

impl Contents {
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        let end = offset + data.len();
        if end > self.cached.len() {
            self.set_len(end);
        }
        Arc::make_mut(&mut self.cached)[offset..end].copy_from_slice(data);
        let written = &mut self.allocated[offset / SECTOR..end.div_ceil(SECTOR)];
        self.allocated_sectors += written.iter().filter(|has| !**has).count();
        written.fill(true);
        let sectors = sector_start(offset)..end.next_multiple_of(SECTOR).min(self.cached.len());
        self.unsynced.push(Unsynced::Sectors(sectors.start, self.cached[sectors].into()));
    }

    pub fn set_len(&mut self, len: usize) {
        if len < self.cached.len() {
            self.unsynced.push(Unsynced::Truncation(len));
        }
        resize(&mut self.cached, len);
        self.has_failed_sync &= len > 0;
        self.resize_allocated(len);
        self.lens.push(len);
    }

    pub fn allocated_bytes(&self) -> usize {
        self.allocated_sectors * SECTOR
    }

    fn resize_allocated(&mut self, len: usize) {
        let kept = len.div_ceil(SECTOR);
        self.allocated_sectors -= self.allocated.iter().skip(kept).filter(|has| **has).count();
        self.allocated.resize(kept, false);
    }

    /// How much can be written at an offset without new space.
    pub fn allocated_from(&self, offset: usize) -> usize {
        let sectors = self.allocated.iter().skip(offset / SECTOR).take_while(|&&has| has).count();
        (sector_start(offset) + sectors * SECTOR).saturating_sub(offset)
    }

    pub fn sync(&mut self) {
        self.persist(|| true);
        resize(&mut self.durable, self.cached.len());
        self.lens = vec![self.cached.len()];
    }

    /// Like Linux, forgets that pages were dirty: they read back, and no later sync writes them.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.persist(survival(rng));
        self.has_failed_sync = true;
    }

    /// Any length since the last sync, or one that the file passed as it grew.
    fn surviving_len(&self, rng: &mut Rng) -> usize {
        let place = rng.usize(..self.lens.len());
        let (before, len) = (self.lens[place.saturating_sub(1)], self.lens[place]);
        match before < len && rng.u8(..4) == 0 {
            true => sector_start(rng.usize(before..len)).max(before),
            false => len,
        }
    }

    fn persist(&mut self, mut survives: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            match change {
                Unsynced::Truncation(len) if survives() => {
                    Arc::make_mut(&mut self.durable).truncate(len)
                }
                Unsynced::Truncation(_) => {}
                Unsynced::Sectors(start, data) => {
                    if self.durable.len() < start + data.len() {
                        resize(&mut self.durable, start + data.len());
                    }
                    let places = Arc::make_mut(&mut self.durable)[start..].chunks_mut(SECTOR);
                    for (sector, place) in data.chunks(SECTOR).zip(places).filter(|_| survives()) {
                        place[..sector.len()].copy_from_slice(sector);
                    }
                }
            }
        }
    }
}

/// `Vec::resize` goes a byte at a time in an unoptimized build.
fn resize(bytes: &mut Arc<Vec<u8>>, len: usize) {
    if bytes.len() == len {
        return;
    }
    let bytes = Arc::make_mut(bytes);
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

/// Entries that change together: each to a node, or to nothing.
type Change = Vec<(String, Option<usize>)>;

#[derive(Clone, Default)]
pub(super) struct Directory {
    pub entries: BTreeMap<String, usize>,
    durable: BTreeMap<String, usize>,
    unsynced: Vec<Change>,
}

impl Directory {
    pub fn change(&mut self, change: Change) {
        apply(&mut self.entries, &change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.durable = self.entries.clone();
        self.unsynced.clear();
    }
}

fn apply(entries: &mut BTreeMap<String, usize>, change: &Change) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name.clone(), *node),
            None => entries.remove(name),
        };
    }
}
