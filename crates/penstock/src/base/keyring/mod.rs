//! The master key, and the root key that it wraps.
//!
//! The root key seals the settings, which hold each topic's key. So a new master key rewrites one
//! small file and no data. The keyring holds the root key wrapped once, or twice while a master key
//! in the folder is being replaced.

#[cfg(test)]
mod tests;

use std::path::Path;

use penstock_core::api::{Error, Result};

use crate::base::seal::{self, Key, OVERHEAD_BYTES, Sealer};
use crate::store::disk::Folder;

pub(crate) const MASTER_FILE: &str = "master.key";
const KEYRING_FILE: &str = "keyring";
const PLACE: &[u8] = b"root key";

/// A master key, and the file that it came from.
pub(crate) struct Master {
    key: Key,
    source: String,
}

impl Master {
    /// The key in `key_file` if that is given, and otherwise the folder's own, if it has one.
    fn find(folder: &Folder, key_file: Option<&Path>) -> Result<Option<Self>> {
        if let Some(file) = key_file {
            return Self::read(file).map(Some);
        }
        let text = folder.read_file(MASTER_FILE)?;
        text.map(|text| Self::parse(&text, &folder.path().join(MASTER_FILE))).transpose()
    }

    pub fn require(folder: &Folder, key_file: Option<&Path>) -> Result<Self> {
        Self::find(folder, key_file)?.ok_or_else(|| {
            Error::invalid(format!(
                "the master key {} is missing: put it back, or give the key file",
                folder.path().join(MASTER_FILE).display()
            ))
        })
    }

    pub fn read(file: &Path) -> Result<Self> {
        let text = std::fs::read(file).map_err(|error| {
            Error::invalid(format!("cannot read the key file {}: {error}", file.display()))
        })?;
        Self::parse(&text, file)
    }

    fn parse(text: &[u8], path: &Path) -> Result<Self> {
        let source = path.display().to_string();
        let text = penstock_core::text::decode(text);
        let digits: Option<Vec<u32>> =
            text.trim_ascii().chars().map(|it| it.to_digit(16)).collect();
        let digits = digits.filter(|digits| digits.len() == 64).ok_or_else(|| {
            Error::invalid(format!("the key file {source} must hold 64 hex digits, as ASCII"))
        })?;
        let key = std::array::from_fn(|at| (digits[2 * at] << 4 | digits[2 * at + 1]) as u8);
        Ok(Self { key, source })
    }

    /// The root key. `owner` says whose keyring it is, for the error.
    pub fn open(&self, keyring: &[u8], owner: &str) -> Result<Key> {
        let sealer = Sealer::new(self.key);
        let open = |wrapped: &[u8]| sealer.open(PLACE, wrapped).ok()?.try_into().ok();
        keyring.chunks(size_of::<Key>() + OVERHEAD_BYTES).find_map(open).ok_or_else(|| {
            Error::invalid(format!("{} is not the master key of {owner}", self.source))
        })
    }

    /// A keyring that this key opens.
    pub fn wrap(&self, root: &Key) -> Vec<u8> {
        wrap(self.key, root)
    }

    /// The same keyring for another master key.
    pub fn hand_to(&self, new: &Self, keyring: &[u8], owner: &str) -> Result<Vec<u8>> {
        if self.key == new.key {
            return Err(Error::invalid(format!(
                "{} holds the same key as {}",
                new.source, self.source
            )));
        }
        // The new key opens it already if an earlier run was cut short after its write.
        let root =
            self.open(keyring, owner).or_else(|error| new.open(keyring, owner).or(Err(error)))?;
        Ok(new.wrap(&root))
    }

    /// A secret for one purpose, which tells nothing of the master key.
    #[cfg(feature = "postgres")]
    pub fn derive(&self, purpose: &str) -> Key {
        seal::derive_key(&self.key, purpose)
    }

    fn open_folder(&self, folder: &Folder) -> Result<Key> {
        self.open(&read(folder)?, &owner(folder))
    }
}

fn owner(folder: &Folder) -> String {
    format!("this data folder, or {} is damaged", folder.path().join(KEYRING_FILE).display())
}

fn wrap(master: Key, root: &Key) -> Vec<u8> {
    Sealer::new(master).seal(PLACE, root)
}

/// A key as a key file holds it.
pub(crate) fn text(key: &Key) -> String {
    key.iter().map(|byte| format!("{byte:02x}")).chain(["\n".into()]).collect()
}

/// The keyring, which is of no use without the master key.
pub(crate) fn read(folder: &Folder) -> Result<Vec<u8>> {
    folder.read_file(KEYRING_FILE)?.ok_or_else(|| {
        Error::unavailable(format!(
            "{} is missing, and the data cannot be read without it; if a restore or a salvage \
             into this folder was interrupted, empty the folder and begin again",
            folder.path().join(KEYRING_FILE).display()
        ))
    })
}

pub(crate) fn write(folder: &Folder, keyring: &[u8]) -> Result<()> {
    Ok(folder.write_file(KEYRING_FILE, keyring)?)
}

/// Returns a folder's root key, making the keys if the folder is new. Given a wrong or missing
/// master key, it changes nothing.
pub(crate) fn unlock(folder: &Folder, key_file: Option<&Path>) -> Result<Key> {
    if folder.has_data() || folder.read_file(KEYRING_FILE)?.is_some() {
        return open(folder, key_file);
    }
    let (given, root) = (Master::find(folder, key_file)?, seal::random());
    let master = given.as_ref().map_or_else(seal::random, |given| given.key);
    if given.is_none() {
        folder.write_file(MASTER_FILE, text(&master).as_bytes())?;
    }
    write(folder, &wrap(master, &root))?;
    Ok(root)
}

/// The root key of a folder that has one.
pub(crate) fn open(folder: &Folder, key_file: Option<&Path>) -> Result<Key> {
    read(folder)?;
    Master::require(folder, key_file)?.open_folder(folder)
}

/// Replaces the master key in the folder with a new one. At every step the key on disk opens the
/// keyring on disk.
pub(crate) fn rotate_in_folder(folder: &Folder) -> Result<()> {
    let old = Master::require(folder, None)?;
    let (root, new) = (old.open_folder(folder)?, seal::random());
    write(folder, &[wrap(new, &root), wrap(old.key, &root)].concat())?;
    folder.write_file(MASTER_FILE, text(&new).as_bytes())?;
    write(folder, &wrap(new, &root))
}

/// Changes to a master key that is kept elsewhere, in one atomic write.
pub(crate) fn rotate_to(folder: &Folder, key_file: Option<&Path>, new: &Master) -> Result<()> {
    let old = Master::require(folder, key_file)?;
    write(folder, &old.hand_to(new, &read(folder)?, &owner(folder))?)?;
    if key_file.is_none() {
        folder.remove_file(MASTER_FILE)?;
    }
    Ok(())
}
