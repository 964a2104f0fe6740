//! Settings as they are stored.

use jiff::Timestamp;
use penstock_core::api::{ReplayInfo, SubscriptionSettings, TokenInfo, TopicSettings};
use penstock_core::delivery::{LaneId, Millis, Prerequisite, Revision};
use penstock_core::stored;
use serde::{Deserialize, Serialize};

use super::{Secrets, pack, unpack};
use crate::base::error::Result;
use crate::base::etag::etag;
use crate::base::keyspace;
use crate::base::seal::{Key, Sealer};
use crate::store::{Epoch, State, StoreError, TopicId, WriteBatch};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Meta {
    pub revision: Revision,
    pub epoch: Epoch,
}

impl Meta {
    pub async fn read(state: &dyn State) -> Result<Self> {
        let stored = state.get(vec![keyspace::meta().bytes()]).await?.pop().flatten();
        stored.map_or(Ok(Self::default()), |it| unpack("revision", &it))
    }

    /// Reads the record, and takes the next epoch. On a full disk it keeps the last one: the
    /// folder's lock shuts earlier runs out too, and only a bus that has started can free space.
    pub async fn claim(state: &dyn State) -> Result<Self> {
        let last = Self::read(state).await?;
        let meta = Self { epoch: last.epoch + 1, ..last };
        let mut batch = WriteBatch::default();
        meta.put(&mut batch);
        match state.commit(batch).await {
            Ok(()) => Ok(meta),
            Err(StoreError::Full { .. }) => Ok(last),
            Err(error) => Err(error.into()),
        }
    }

    pub fn put(self, batch: &mut WriteBatch) {
        batch.put(keyspace::meta().bytes(), pack(&self));
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TopicRecord {
    pub id: TopicId,
    pub name: String,
    pub created_at: Timestamp,
    #[serde(with = "stored::TopicSettings")]
    pub settings: TopicSettings,
    /// Seals its messages, dead letters and failure reasons.
    pub key: Key,
    pub hash_seed: u64,
    /// Messages published under an earlier revision were not checked against the present schema.
    pub schema_since: Revision,
    /// A deleted topic stays, with no name, while it has dead letters.
    pub deleted: bool,
    /// Until this time it takes no publishes, so that it can be deleted with none unsettled.
    #[serde(default)]
    pub closed_until: Millis,
}

impl TopicRecord {
    pub fn etag(&self, root: &Sealer) -> String {
        etag(root, self.id, &self.settings)
    }

    pub fn to_batch(&self, root: &Sealer) -> WriteBatch {
        let mut batch = WriteBatch::default();
        root.put_json(&mut batch, keyspace::topics().and(self.id).bytes(), self);
        batch
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SubscriptionRecord {
    pub id: LaneId,
    pub name: String,
    pub created_at: Timestamp,
    pub created_in: Revision,
    #[serde(with = "stored::SubscriptionSettings")]
    pub settings: SubscriptionSettings,
    pub paused: bool,
    /// When it was last resumed, on the monotonic clock.
    #[serde(default)]
    pub resumed_at: Millis,
    /// When its webhook's URL last changed, which ended the waits that the old one had caused.
    #[serde(default)]
    pub moved_at: Millis,
    pub secrets: Secrets,
    /// Its selectors, oldest first. Each applies to what was published while it was the newest.
    pub versions: Vec<SelectorRecord>,
    /// One for each name in `settings.after`, in the same order.
    pub edges: Vec<Prerequisite>,
}

impl SubscriptionRecord {
    pub fn etag(&self, root: &Sealer) -> String {
        etag(root, self.id, &self.settings)
    }

    pub fn to_batch(&self, root: &Sealer) -> WriteBatch {
        let mut batch = WriteBatch::default();
        self.put(root, &mut batch);
        batch
    }

    pub fn put(&self, root: &Sealer, batch: &mut WriteBatch) {
        root.put_json(batch, keyspace::subscriptions().and(self.id).bytes(), self);
    }
}

/// The settings that decide which messages a subscription matches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SelectorRecord {
    pub since: Revision,
    pub topics: Vec<String>,
    pub event_types: Option<Vec<String>>,
    pub filter: Option<String>,
    pub body_pattern: Option<String>,
}

impl SelectorRecord {
    pub fn new(settings: &SubscriptionSettings, since: Revision) -> Self {
        Self {
            since,
            topics: settings.topics.clone(),
            event_types: settings.event_types.clone(),
            filter: settings.filter.clone(),
            body_pattern: settings.body_pattern.clone(),
        }
    }

    /// About how much memory its texts take.
    pub fn bytes(&self) -> usize {
        let lists = self.topics.iter().chain(self.event_types.iter().flatten());
        let texts = lists.chain(&self.filter).chain(&self.body_pattern);
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReplayRecord {
    /// Its lane. Ids rise with time.
    pub id: LaneId,
    pub owner: LaneId,
    pub topics: Vec<TopicId>,
    pub created_in: Revision,
    /// A resend is in no list, and its record goes once it has finished.
    #[serde(default)]
    pub is_resend: bool,
    /// Its counts are filled in when selection ends, and again when the replay does.
    #[serde(with = "stored::ReplayInfo")]
    pub info: ReplayInfo,
}

impl ReplayRecord {
    pub fn to_batch(&self, root: &Sealer) -> WriteBatch {
        let mut batch = WriteBatch::default();
        root.put_json(&mut batch, keyspace::replays().and(self.id).bytes(), self);
        batch
    }
}

/// A token is 256 random bits, so its hash needs no salt and need not be slow.
pub(crate) type TokenHash = [u8; 32];

#[derive(Serialize, Deserialize)]
pub(crate) struct TokenRecord {
    pub hash: TokenHash,
    #[serde(with = "stored::TokenInfo")]
    pub info: TokenInfo,
}

/// A record of the settings as it is stored, or its removal. The last change is kept as a list of
/// these, for other nodes to follow.
#[derive(Serialize, Deserialize)]
pub(crate) struct SettingWrite {
    pub key: Vec<u8>,
    pub sealed: Option<Vec<u8>>,
}
