//! Replays.

use http::Method;

use crate::request::Request;
use crate::{Client, Page, Paging, Replay, ReplayInfo, Result};

impl Client {
    /// Starts a replay, which goes on in the server. A dry run only counts, and may take minutes.
    ///
    /// After an [`Unavailable`](crate::ErrorKind::Unavailable) error it may have started all the
    /// same: look in [`replays`](Self::replays) before starting it again.
    pub async fn start_replay(&self, replay: &Replay) -> Result<ReplayInfo> {
        let request = Request::new(Method::POST, &["replays"])?.json(replay)?;
        self.call(if replay.dry_run { request.lengthy().repeatable() } else { request }).await
    }

    /// A replay and its progress.
    pub async fn replay(&self, id: &str) -> Result<ReplayInfo> {
        self.call(Request::new(Method::GET, &["replays", id])?).await
    }

    /// A page of the replays, oldest first.
    pub async fn replays(&self, paging: &Paging) -> Result<Page<ReplayInfo>> {
        self.call(Request::new(Method::GET, &["replays"])?.paged(paging)).await
    }

    /// Stops a replay. One that has ended is left as it is.
    pub async fn cancel_replay(&self, id: &str) -> Result<()> {
        let request = Request::new(Method::DELETE, &["replays", id])?;
        self.send(&request).await.map(drop).map_err(|failed| failed.error)
    }
}
