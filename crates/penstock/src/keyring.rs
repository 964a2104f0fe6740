//! The master key, and the root key that it wraps.
//!
//! The root key seals the settings, which hold each topic's key. So a new master key rewrites one
//! small file and no data.

use std::path::Path;

use penstock_core::api::{Error, Result};

use crate::seal::{self, Key, Sealer};
use crate::store::disk::Folder;

const MASTER_FILE: &str = "master.key";
const KEYRING_FILE: &str = "keyring";
const PLACE: &[u8] = b"root key";

/// Returns a folder's root key, making the keys if the folder is new. Given a wrong or missing
/// master key, it changes nothing.
pub(crate) fn unlock(folder: &Folder, path: &Path, key_file: Option<&Path>) -> Result<Key> {
    let master_path = key_file.map_or_else(|| path.join(MASTER_FILE), Path::to_owned);
    let master = match key_file {
        Some(file) => Some(std::fs::read(file).map_err(|error| {
            Error::invalid(format!("cannot read the key file {}: {error}", file.display()))
        })?),
        None => folder.read_file(MASTER_FILE)?,
    };
    let master = master.map(|text| parse(&text, &master_path)).transpose()?;
    let (master_path, keyring_path) = (master_path.display(), path.join(KEYRING_FILE));
    match (folder.read_file(KEYRING_FILE)?, master) {
        (Some(wrapped), Some(master)) => {
            let root = Sealer::new(master).open(PLACE, wrapped).ok();
            root.and_then(|root| root.try_into().ok()).ok_or_else(|| {
                Error::invalid(format!(
                    "{master_path} is not the master key of this data folder, or {} is damaged",
                    keyring_path.display()
                ))
            })
        }
        (Some(_), None) => Err(Error::invalid(format!(
            "the master key {master_path} is missing: put it back, or give the key file"
        ))),
        (None, _) if folder.has_data() => Err(Error::unavailable(format!(
            "{} is missing, and the data cannot be read without it",
            keyring_path.display()
        ))),
        (None, master) => create(folder, master),
    }
}

fn create(folder: &Folder, given: Option<Key>) -> Result<Key> {
    let (master, root) = (given.unwrap_or_else(seal::random), seal::random());
    if given.is_none() {
        let text: String = master.iter().map(|byte| format!("{byte:02x}")).collect();
        folder.write_file(MASTER_FILE, format!("{text}\n").as_bytes())?;
    }
    folder.write_file(KEYRING_FILE, &Sealer::new(master).seal(PLACE, &root))?;
    Ok(root)
}

fn parse(text: &[u8], path: &Path) -> Result<Key> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    let digits: Option<Vec<u32>> = text.iter().map(|byte| char::from(*byte).to_digit(16)).collect();
    let digits = digits.filter(|digits| digits.len() == 64).ok_or_else(|| {
        Error::invalid(format!("the key file {} must hold 64 hex digits, as ASCII", path.display()))
    })?;
    Ok(std::array::from_fn(|at| (digits[2 * at] << 4 | digits[2 * at + 1]) as u8))
}
