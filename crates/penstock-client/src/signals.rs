//! SIGINT and SIGTERM, for programs that finish their work in hand before they stop.

use crate::{Error, Result};

/// Requests to stop. Once this exists, they no longer end the process.
pub struct Signals {
    #[cfg(unix)]
    interrupt: tokio::signal::unix::Signal,
    #[cfg(unix)]
    terminate: tokio::signal::unix::Signal,
    #[cfg(windows)]
    interrupt: tokio::signal::windows::CtrlC,
    #[cfg(windows)]
    terminate: tokio::signal::windows::CtrlBreak,
}

impl Signals {
    /// Begins to listen, on the present runtime.
    pub fn listen() -> Result<Self> {
        #[cfg(unix)]
        let (interrupt, terminate) = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        };
        #[cfg(windows)]
        let (interrupt, terminate) =
            (tokio::signal::windows::ctrl_c(), tokio::signal::windows::ctrl_break());
        let failure = |error| Error::unavailable(format!("cannot listen for signals: {error}"));
        Ok(Self { interrupt: interrupt.map_err(failure)?, terminate: terminate.map_err(failure)? })
    }

    /// Waits for the next request.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
