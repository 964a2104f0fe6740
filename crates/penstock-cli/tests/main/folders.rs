//! What tests of stopped data folders share.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::Server;

/// Every file under a folder, with its contents.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).unwrap())]),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

impl Server {
    /// Restarts on another folder, with the same master key.
    pub fn switch_to(&mut self, folder: &str) {
        self.kill();
        fs::copy(self.path("data/master.key"), self.path(folder).join("master.key")).unwrap();
        fs::remove_dir_all(self.path("data")).unwrap();
        fs::rename(self.path(folder), self.path("data")).unwrap();
        self.restart();
    }
}
