//! Erasing messages.

use std::sync::Arc;

use penstock_core::api::{Counted, Erase, Result};

use super::Bus;

impl Bus {
    /// Erases some of a topic's messages for good, with their dead letters, failures and results,
    /// also from a deleted topic of that name. What was unsettled is discarded, even if a worker has
    /// it. If this fails or is interrupted, the same call finishes the job.
    ///
    /// Once it returns, no call and no later backup has them. The running bus then clears the store's
    /// files of their traces in the background. It is a conflict while a backup is being taken.
    pub async fn erase(&self, topic: &str, erase: &Erase) -> Result<Counted> {
        let eraser = Arc::clone(&self.parts().eraser);
        let (name, erase) = (topic.to_owned(), erase.clone());
        self.change(async move { eraser.erase(&name, &erase).await }).await
    }
}
