//! SIGINT and SIGTERM, for commands that finish their work in hand before they stop.

use crate::failure::{Failure, Outcome};

/// Requests to stop. Once this exists, they no longer end the process.
pub struct Signals(penstock_client::Signals);

impl Signals {
    pub fn listen() -> Outcome<Self> {
        penstock_client::Signals::listen().map(Self).map_err(Failure::new)
    }

    /// Waits for the next request.
    pub async fn next(&mut self) {
        self.0.next().await;
    }
}
