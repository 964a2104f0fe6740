//! A source, as it is stored.

use jiff::Timestamp;
use penstock_core::api::SourceSettings;
use penstock_core::delivery::Revision;
use penstock_core::stored;
use serde::{Deserialize, Serialize};

use crate::base::etag::etag;
use crate::base::seal::Sealer;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SourceRecord {
    pub id: u64,
    pub name: String,
    pub created_at: Timestamp,
    /// The revision of its last change.
    pub changed_in: Revision,
    /// These hold the secrets themselves.
    #[serde(with = "stored::SourceSettings")]
    pub settings: SourceSettings,
}

impl SourceRecord {
    pub fn etag(&self, root: &Sealer) -> String {
        etag(root, self.id, &self.settings)
    }
}
