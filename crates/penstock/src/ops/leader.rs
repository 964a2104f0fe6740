//! What only one node may do.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::notices::Notices;
use super::replay::Replays;
use crate::base::tasks::Tasks;
use crate::push::Rates;

pub(crate) struct LeaderDuties {
    pub tasks: Arc<Tasks>,
    pub notices: Arc<Notices>,
    pub replays: Arc<Replays>,
    pub rates: Arc<Rates>,
}

impl LeaderDuties {
    pub fn start(&self, until: &CancellationToken) {
        self.rates.take_over();
        let notices = Arc::clone(&self.notices).run(until.clone());
        self.tasks.spawn_until("the task of notices", until, notices);
        let replays = Arc::clone(&self.replays).run_all(until.clone());
        self.tasks.spawn_until("the task of replays", until, replays);
    }

    /// Tells the leader of the work that arises here, for as long as this node is not the leader.
    pub async fn support_leader(&self) {
        self.notices.pass_to_leader().await;
    }

    /// Looks for work that a node may have stored, and left before it could tell of.
    pub fn recover_from_departure(&self) {
        self.notices.announce_all();
    }
}
