//! Changing settings: one change at a time over all nodes, stored first and then taken in.

use bytes::Bytes;
use penstock_core::api::{Error, Event, Result};
use penstock_core::delivery::Revision;
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;

use super::Meta;
use crate::engine::cluster::HeldTurn;
use crate::engine::services::{pack, unpack};
use crate::engine::{Engine, keyspace};
use crate::store::roster::Turn;
use crate::store::{Write, WriteBatch};
use crate::webhook::Targets;

/// How often reading all the settings begins again, because they changed meanwhile.
const READ_TRIES: usize = 20;

/// A record of the settings as it is stored, or its removal.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub key: Vec<u8>,
    pub sealed: Option<Vec<u8>>,
}

/// While this is held, no other change of settings is made, and the catalog is up to date.
pub(in crate::engine) struct SettingsLock<'a> {
    engine: &'a Engine,
    /// The revision that the next change is worked out from.
    base: Revision,
    _changing: MutexGuard<'a, ()>,
    _turn: Option<HeldTurn>,
}

impl SettingsLock<'_> {
    /// The revision of the change being made. Should this node lose its turn and another make a
    /// change, the store refuses this revision.
    pub fn next_revision(&self) -> Revision {
        self.base + 1
    }

    /// Stores a change of settings with its event, if it has one, and takes it in.
    pub async fn enact(&mut self, batch: WriteBatch, event: Option<Event>) -> Result<()> {
        self.enact_vetted(batch, event, &Targets::default()).await
    }

    /// The same, keeping the connections that were made to check a subscription's endpoints.
    pub async fn enact_vetted(
        &mut self,
        mut batch: WriteBatch,
        event: Option<Event>,
        vetted: &Targets,
    ) -> Result<()> {
        let stored = |write: &Write| match write {
            Write::Put(key, value) => {
                Some(Stored { key: key.clone(), sealed: Some(value.to_vec()) })
            }
            Write::Delete(key) => Some(Stored { key: key.clone(), sealed: None }),
            Write::DeleteRange(_) => None,
        };
        let (engine, revision) = (self.engine, self.next_revision());
        let records = Vec::from_iter(batch.writes.iter().filter_map(stored));
        let notice = event.and_then(|event| engine.put_event(event, &mut batch));
        Meta { revision, epoch: engine.lone_epoch }.put(&mut batch);
        if engine.services.is_shared {
            batch.put(keyspace::last_change().bytes(), pack(&(revision, &records)));
            batch.announces = Some(revision);
        }
        let _admin = engine.admin.lock().await;
        engine.services.commit(batch).await?;
        self.base = revision;
        engine.absorb(revision, records, vetted).await?;
        engine.notices.announce(notice);
        Ok(())
    }
}

impl Engine {
    pub(in crate::engine) async fn lock_settings(&self) -> Result<SettingsLock<'_>> {
        let _turn = self.take_turn(Turn::Settings).await?;
        let _changing = self.changing.lock().await;
        // Even alone: a change that seemed to fail may have been stored.
        self.follow_settings().await?;
        Ok(SettingsLock { engine: self, base: self.revision(), _changing, _turn })
    }

    /// Takes in whatever changes the store has, and this node lacks.
    pub(in crate::engine) async fn follow_settings(&self) -> Result<()> {
        let stored = self.stored_revision().await?;
        if stored <= self.revision() {
            return Ok(());
        }
        let engine = self.handle_on_self()?;
        self.detached(async move {
            let _admin = engine.admin.lock().await;
            if stored <= engine.revision() {
                return Ok(());
            }
            let last = engine.services.get_one(keyspace::last_change()).await?;
            match last.map(|it| unpack::<(Revision, _)>("change of settings", &it)).transpose()? {
                Some((revision, records)) if revision == engine.revision() + 1 => {
                    engine.absorb(revision, records, &Targets::default()).await
                }
                _ => engine.reload_settings().await,
            }
        })
        .await
    }

    async fn stored_revision(&self) -> Result<Revision> {
        Ok(Meta::read(self.services.state()?.as_ref()).await?.revision)
    }

    /// Makes the catalog what the store says. The caller holds the `admin` lock.
    pub(in crate::engine) async fn reload_settings(&self) -> Result<()> {
        let mut revision = self.stored_revision().await?;
        for _ in 0..READ_TRIES {
            let records = self.read_settings().await?;
            let before = std::mem::replace(&mut revision, self.stored_revision().await?);
            if before == revision {
                return self.absorb(revision, records, &Targets::default()).await;
            }
        }
        Err(Error::unavailable("the settings are changing faster than this node can read them"))
    }

    /// Every record, and a removal for each that is in memory only.
    async fn read_settings(&self) -> Result<Vec<Stored>> {
        let known = {
            let catalog = self.catalog.read();
            [
                (keyspace::topics(), Vec::from_iter(catalog.topics_by_id.keys().copied())),
                (keyspace::subscriptions(), catalog.subscriptions_by_id.keys().copied().collect()),
                (keyspace::replays(), catalog.replays.keys().copied().collect()),
                (keyspace::tokens(), self.tokens.read().numbers().collect()),
            ]
        };
        let mut records = std::collections::BTreeMap::new();
        for (kind, ids) in known {
            records.extend(ids.into_iter().map(|id| (kind.clone().and(id).bytes(), None)));
            let add = |key: &[u8], sealed: Bytes| {
                records.insert(key.to_vec(), Some(sealed.to_vec()));
                Ok(())
            };
            self.services.scan_all(kind.all(), add).await?;
        }
        Ok(records.into_iter().map(|(key, sealed)| Stored { key, sealed }).collect())
    }
}
