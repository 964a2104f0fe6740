//! A bus in PostgreSQL: opening a node of it, and work on it while it is stopped.

use std::fmt;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use penstock_core::api::{Error, Result};

use super::data_folder::{block_on, sync};
use crate::base::backup::{self, Contents, Reader};
use crate::base::keyring::Master;
use crate::base::seal::{self, Key};
use crate::base::services::{Location, Stores};
use crate::cluster::ClusterSetup;
use crate::cluster::transport::{HttpNetwork, Node};
use crate::store::Loader;
use crate::store::postgres::Postgres;

const OWNER: &str = "the bus in this database";

/// A bus in PostgreSQL that no node has open. Every method blocks, so in async code use
/// `spawn_blocking`.
#[derive(Clone)]
pub struct Database {
    url: String,
    key_file: PathBuf,
}

impl Database {
    /// Names a database by its URL, and the file with its master key.
    pub fn new(url: impl Into<String>, key_file: impl Into<PathBuf>) -> Self {
        Self { url: url.into(), key_file: key_file.into() }
    }

    /// Fills a database that holds no bus from a backup. No node can start until it has finished,
    /// and one that fails or is interrupted can be run again.
    pub fn restore(&self, backup: impl Read) -> Result<Contents> {
        let (reader, keyring) = Reader::open(BufReader::new(backup))?;
        Master::read(&self.key_file)?.open(&keyring, "this backup")?;
        let store = Arc::new(Postgres::new(&self.url)?);
        block_on(async {
            if store.stored_keyring().await?.is_some() {
                return Err(Error::conflict("the database holds a bus already; use an empty one"));
            }
            store.prepare().await?;
            store.begin_restore().await?;
            let mut loader = Loader::new(store.clone(), store.clone());
            let load = async {
                let contents = backup::load(reader, &mut loader).await?;
                loader.flush().await?;
                store.finish_restore(&keyring).await?;
                Ok(contents)
            };
            let outcome = load.await;
            if outcome.is_err() {
                // The first error says more than any that clearing up could add.
                let _ = store.abandon_restore().await;
            }
            outcome
        })
    }

    /// Replaces the master key with the one in another file, and rewrites no data. It is refused
    /// while any node is running. After a crash, calling it again finishes the work.
    pub fn rotate_key(&self, new_key_file: &Path) -> Result<()> {
        let old = Master::read(&self.key_file)?;
        let new = Master::read(new_key_file)?;
        let store = Postgres::new(&self.url)?;
        // A mounted secret may refuse to sync, and has no need to.
        let _ = sync(new_key_file);
        block_on(async {
            let keyring = store.stored_keyring().await?;
            let keyring = keyring.ok_or_else(|| Error::invalid("the database holds no bus"))?;
            let rewrapped = old.hand_to(&new, &keyring, OWNER)?;
            Ok(store.replace_keyring(&keyring, &rewrapped).await?)
        })
    }

    /// A token that every holder of the master key arrives at, for a server's administrator. The
    /// key cannot be found from it.
    pub fn admin_token(&self) -> Result<String> {
        let secret = Master::read(&self.key_file)?.derive("admin token");
        Ok(format!("pst_{}", BASE64_URL_SAFE_NO_PAD.encode(secret)))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The URL may hold a password.
        f.debug_struct("Database").field("key_file", &self.key_file).finish_non_exhaustive()
    }
}

/// Returns what a node needs, with the root key, and makes the bus if the database has none. Given
/// a wrong master key, it changes nothing.
pub(crate) async fn open(
    url: &str,
    key_file: &Path,
    node: Node,
) -> Result<(Stores, Key, ClusterSetup)> {
    node.validate()?;
    let master = Master::read(key_file)?;
    let store = Arc::new(Postgres::new(url)?);
    if let Some(keyring) = store.stored_keyring().await? {
        master.open(&keyring, OWNER)?;
    }
    store.prepare().await?;
    let keyring = store.adopt_keyring(&master.wrap(&seal::random())).await?;
    let root_key = master.open(&keyring, OWNER)?;
    let location = Location::Database { keyring: keyring.into() };
    let stores = Stores { log: store.clone(), state: store.clone(), location };
    let network = Arc::new(HttpNetwork::new(node));
    Ok((stores, root_key, ClusterSetup { roster: store, network, key: master.derive("nodes") }))
}
