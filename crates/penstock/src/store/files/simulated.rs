//! A file system in memory that can fail calls, fill up and lose power.
//!
//! It promises no more than a disk does: a sector is written whole or not at all, and whatever was
//! not synced reaches the disk in any order, or never.

mod nodes;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use self::nodes::{Contents, Directory, Node};
use super::{File, FileSystem, LockGuard};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    Create,
    Open,
    Read,
    Write,
    Sync,
    Len,
    SetLen,
    Rename,
    Remove,
    CreateDir,
    RemoveDir,
    List,
    SyncDir,
    Lock,
    FreeBytes,
}

impl Call {
    pub fn changes_the_disk(self) -> bool {
        !matches!(
            self,
            Self::Open | Self::Read | Self::Len | Self::List | Self::Lock | Self::FreeBytes
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    NoSpace,
    Io,
    /// The call and every later one fails, until [`SimulatedFiles::restart`] or
    /// [`SimulatedFiles::cut_power`].
    Crash,
}

/// Told of a change that is about to be made, and given a fork of the disk as it is.
type Watcher = Arc<dyn Fn(Call, &Path, SimulatedFiles) + Send + Sync>;

/// Clones share one disk.
#[derive(Clone)]
pub(crate) struct SimulatedFiles(Arc<Mutex<Disk>>);

struct Disk {
    rng: Rng,
    /// The root is the first.
    nodes: Vec<Node>,
    calls: Vec<Call>,
    /// The position in `calls` of the one that is to fail.
    fault: Option<(usize, Fault)>,
    crashed: bool,
    full: bool,
    /// How many bytes its files can take, if that is limited.
    capacity: Option<usize>,
    /// Handles from before a restart stay dead.
    boot: u64,
    locks: BTreeSet<PathBuf>,
    open_files: usize,
    watcher: Option<Watcher>,
    resynced: Vec<PathBuf>,
}

impl SimulatedFiles {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Disk {
            rng: Rng::with_seed(seed),
            nodes: vec![Node::Directory(Directory::default())],
            calls: Vec::new(),
            fault: None,
            crashed: false,
            full: false,
            capacity: None,
            boot: 0,
            locks: BTreeSet::new(),
            open_files: 0,
            watcher: None,
            resynced: Vec::new(),
        })))
    }

    /// A separate disk in the same state, synced and not, with nothing open.
    pub fn fork(&self, seed: u64) -> Self {
        self.0.lock().fork(seed)
    }

    /// Calls `watcher` before each change, while nothing else can use the disk.
    pub fn watch(&self, watcher: impl Fn(Call, &Path, SimulatedFiles) + Send + Sync + 'static) {
        self.0.lock().watcher = Some(Arc::new(watcher));
    }

    /// The files that were synced after a sync of theirs had failed.
    pub fn resynced(&self) -> Vec<PathBuf> {
        self.0.lock().resynced.clone()
    }

    /// Every call so far.
    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().calls.clone()
    }

    pub fn open_files(&self) -> usize {
        self.0.lock().open_files
    }

    /// Lets `calls` calls through, and fails the next.
    pub fn fail_after(&self, calls: usize, fault: Fault) {
        let mut disk = self.0.lock();
        disk.fault = Some((disk.calls.len() + calls, fault));
    }

    /// Returns whether the call that was to fail had yet to come.
    pub fn cancel_failure(&self) -> bool {
        self.0.lock().fault.take().is_some()
    }

    pub fn has_crashed(&self) -> bool {
        self.0.lock().crashed
    }

    /// While the disk is full, only space that was written before can be written.
    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    /// The space that its files take.
    pub fn used_bytes(&self) -> usize {
        self.0.lock().used_under(0)
    }

    /// Leaves so much free, as if something else had taken the rest. What is deleted is free again.
    pub fn leave_free(&self, bytes: usize) {
        let mut disk = self.0.lock();
        disk.capacity = Some(disk.used_under(0) + bytes);
    }

    /// As after `kill -9`: locks and faults are gone, and what was not synced is still only cached.
    pub fn restart(&self) {
        let mut disk = self.0.lock();
        (disk.fault, disk.crashed, disk.boot) = (None, false, disk.boot + 1);
        disk.locks.clear();
    }

    /// Restarts with none, some or all of what was not synced.
    pub fn cut_power(&self) {
        self.restart();
        let Disk { rng, nodes, .. } = &mut *self.0.lock();
        nodes.iter_mut().for_each(|node| node.cut_power(rng));
    }

    fn begin(&self, call: Call, path: &Path) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.0.lock();
        disk.admit(call, path)?;
        Ok(disk)
    }

    fn handle(&self, disk: &mut Disk, node: usize, path: &Path) -> io::Result<Box<dyn File>> {
        disk.contents(node)?;
        disk.open_files += 1;
        Ok(Box::new(Handle { files: self.clone(), node, path: path.into(), boot: disk.boot }))
    }
}

impl Disk {
    fn fork(&self, seed: u64) -> SimulatedFiles {
        let fork = SimulatedFiles::new(seed);
        fork.0.lock().nodes = self.nodes.clone();
        fork.0.lock().capacity = self.capacity;
        fork.set_full(self.full);
        fork
    }

    fn used_under(&self, node: usize) -> usize {
        match &self.nodes[node] {
            Node::File(contents) => contents.allocated_bytes(),
            Node::Directory(it) => it.entries.values().map(|node| self.used_under(*node)).sum(),
        }
    }

    /// `None` if there is no limit.
    fn free_bytes(&self) -> Option<usize> {
        let left = || Some(self.capacity?.saturating_sub(self.used_under(0)));
        if self.full { Some(0) } else { left() }
    }

    fn admit(&mut self, call: Call, path: &Path) -> io::Result<()> {
        if self.crashed {
            return Err(io::Error::other("simulated crash"));
        }
        if let Some(watcher) = self.watcher.as_ref().filter(|_| call.changes_the_disk()) {
            watcher(call, path, self.fork(0));
        }
        let position = self.calls.len();
        self.calls.push(call);
        match self.fault.take_if(|(at, _)| *at == position) {
            None => Ok(()),
            Some((_, Fault::NoSpace)) => Err(ErrorKind::StorageFull.into()),
            Some((_, fault)) => {
                self.crashed = fault == Fault::Crash;
                Err(io::Error::other("simulated failure"))
            }
        }
    }

    fn contents(&mut self, node: usize) -> io::Result<&mut Contents> {
        match &mut self.nodes[node] {
            Node::File(contents) => Ok(contents),
            Node::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        path.components().try_fold(0, |node, component| match (component, &self.nodes[node]) {
            (Component::Normal(name), Node::Directory(directory)) => {
                let child = directory.entries.get(&*name.to_string_lossy());
                child.copied().ok_or(ErrorKind::NotFound.into())
            }
            (Component::Normal(_), Node::File(_)) => Err(ErrorKind::NotADirectory.into()),
            _ => Ok(node),
        })
    }

    fn directory(&mut self, path: &Path) -> io::Result<&mut Directory> {
        let node = self.find(path)?;
        match &mut self.nodes[node] {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// Atomically points entries of one directory at nodes, or at nothing.
    fn link(&mut self, changes: &[(&Path, Option<usize>)]) -> io::Result<()> {
        let parent = changes[0].0.parent().unwrap();
        assert!(changes.iter().all(|(path, _)| path.parent() == Some(parent)));
        let name = |path: &Path| path.file_name().unwrap().to_string_lossy().into_owned();
        let changes = changes.iter().map(|&(path, node)| (name(path), node)).collect();
        self.directory(parent)?.change(changes);
        Ok(())
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        self.link(&[(path, Some(self.nodes.len()))])?;
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }
}

impl FileSystem for SimulatedFiles {
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut disk = self.begin(Call::Create, path)?;
        let node = disk.find(path).or_else(|_| disk.add(path, Node::File(Contents::default())))?;
        disk.contents(node)?.set_len(0);
        self.handle(&mut disk, node, path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut disk = self.begin(Call::Open, path)?;
        let node = disk.find(path)?;
        self.handle(&mut disk, node, path)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut disk = self.begin(Call::Read, path)?;
        let node = disk.find(path)?;
        Ok(disk.contents(node)?.cached.to_vec())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.begin(Call::Rename, to)?;
        let node = disk.find(from)?;
        if disk.directory(to).is_ok_and(|directory| !directory.entries.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        disk.link(&[(from, None), (to, Some(node))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.begin(Call::Remove, path)?;
        disk.find(path)?;
        disk.link(&[(path, None)])
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.begin(Call::CreateDir, path)?;
        match disk.find(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) if disk.full => Err(ErrorKind::StorageFull.into()),
            Err(_) => disk.add(path, Node::Directory(Directory::default())).map(drop),
        }
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.begin(Call::RemoveDir, path)?;
        let directory = disk.directory(path)?;
        for name in directory.entries.clone().into_keys() {
            directory.change(vec![(name, None)]);
        }
        disk.link(&[(path, None)])
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.begin(Call::List, path)?.directory(path)?.entries.keys().rev().cloned().collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.begin(Call::SyncDir, path)?.directory(path).map(Directory::sync)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<LockGuard>> {
        let mut disk = self.begin(Call::Lock, path)?;
        let boot = disk.boot;
        let lock = || Box::new(Lock { files: self.clone(), path: path.into(), boot }) as LockGuard;
        Ok(disk.locks.insert(path.into()).then(lock))
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(self.begin(Call::FreeBytes, path)?.free_bytes().map_or(1 << 40, |it| it as u64))
    }
}

struct Lock {
    files: SimulatedFiles,
    path: PathBuf,
    boot: u64,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut disk = self.files.0.lock();
        if disk.boot == self.boot {
            disk.locks.remove(&self.path);
        }
    }
}

struct Handle {
    files: SimulatedFiles,
    node: usize,
    /// As it was when the file was opened.
    path: PathBuf,
    boot: u64,
}

impl Handle {
    fn disk(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let disk = self.files.0.lock();
        if disk.crashed || disk.boot != self.boot {
            return Err(io::Error::other("simulated crash"));
        }
        Ok(disk)
    }

    fn with<T>(&self, call: Call, action: impl FnOnce(&mut Contents) -> T) -> io::Result<T> {
        let mut disk = self.disk()?;
        disk.admit(call, &self.path)?;
        disk.contents(self.node).map(action)
    }
}

impl File for Handle {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        let read =
            |file: &mut Contents| file.cached.get(range).map(|it| buffer.copy_from_slice(it));
        self.with(Call::Read, read)?.ok_or(ErrorKind::UnexpectedEof.into())
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut data = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let (mut disk, offset) = (self.disk()?, offset as usize);
        let mut outcome = disk.admit(Call::Write, &self.path);
        if outcome.is_err() {
            let end = nodes::sector_start(offset + disk.rng.usize(..=data.len()));
            data.truncate(end.saturating_sub(offset));
        }
        if let Some(free) = disk.free_bytes() {
            let room = disk.contents(self.node)?.allocated_from(offset) + free;
            if room < data.len() {
                data.truncate(room);
                outcome = Err(ErrorKind::StorageFull.into());
            }
        }
        disk.contents(self.node)?.write(offset, &data);
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.disk()?;
        let outcome = disk.admit(Call::Sync, &self.path);
        let (mut rng, crashed) = (disk.rng.fork(), disk.crashed);
        if disk.contents(self.node)?.has_failed_sync {
            disk.resynced.push(self.path.clone());
        }
        match outcome {
            Ok(()) => disk.contents(self.node)?.sync(),
            Err(_) if crashed => {}
            Err(_) => disk.contents(self.node)?.fail_sync(&mut rng),
        }
        outcome
    }

    fn len(&self) -> io::Result<u64> {
        self.with(Call::Len, |file| file.cached.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.with(Call::SetLen, |file| file.set_len(len as usize))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.files.0.lock().open_files -= 1;
    }
}
