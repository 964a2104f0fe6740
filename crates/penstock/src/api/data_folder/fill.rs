//! Making a whole data folder, or none.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::api::{Error, Result};

use crate::base::keyring;
use crate::store::Loader;
use crate::store::disk::Folder;
use crate::store::files::OsFileSystem;

/// Lets `load` fill an unused folder. The keyring is written last, so that a folder which a crash
/// left half filled refuses to open. After an error, all that was made is removed.
pub(super) fn fill<T>(
    path: &Path,
    keyring: &[u8],
    load: impl AsyncFnOnce(&mut Loader) -> Result<T>,
) -> Result<T> {
    let missing = path.ancestors().take_while(|it| !it.exists());
    let missing: Vec<PathBuf> = missing.map(Path::to_owned).collect();
    let folder = Folder::open(Arc::new(OsFileSystem), path)?;
    if !folder.is_unused() {
        let path = path.display();
        return Err(Error::conflict(format!("{path} holds a bus already; use an empty folder")));
    }
    let outcome = block_on(async {
        let (log, state) = folder.stores()?;
        let mut loader = Loader::new(Arc::new(log), Arc::new(state));
        let loaded = load(&mut loader).await?;
        loader.flush().await?;
        keyring::write(&folder, keyring)?;
        Ok(loaded)
    });
    if outcome.is_err() {
        // The first error says more than any that clearing up could add.
        let _ = folder.clear();
        missing.iter().for_each(|made| drop(std::fs::remove_dir(made)));
    }
    outcome
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::unavailable(format!("cannot start: {error}")))?.block_on(work)
}
