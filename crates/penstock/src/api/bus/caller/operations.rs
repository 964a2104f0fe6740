//! What concerns the whole bus: replays, tokens, events, backups, nodes, metrics and readiness.

use std::fmt::Display;

use penstock_core::access::Operation;
use penstock_core::api::{
    ClusterInfo, Effect, Event, EventFilter, NewToken, Page, Paging, Replay, ReplayInfo, Result,
    TokenInfo, TokenSettings,
};

use super::{Caller, NO_NAME};
use crate::base::backup::Backup;
use crate::stats::Readings;

impl<R: Display> Caller<R> {
    /// Lists replays.
    pub async fn replays(&self, paging: &Paging) -> Result<Page<ReplayInfo>> {
        self.run(Operation::ListReplays, NO_NAME, || self.bus.replays(paging)).await
    }

    /// Starts a replay.
    pub async fn start_replay(&self, replay: Replay) -> Result<ReplayInfo> {
        self.run(Operation::StartReplay, NO_NAME, || self.bus.start_replay(replay)).await
    }

    /// One replay's progress.
    pub async fn replay(&self, id: &str) -> Result<ReplayInfo> {
        self.run(Operation::GetReplay, NO_NAME, || self.bus.replay(id)).await
    }

    /// Stops a replay.
    pub async fn cancel_replay(&self, id: &str) -> Result<()> {
        self.run(Operation::CancelReplay, NO_NAME, || self.bus.cancel_replay(id)).await
    }

    /// Lists tokens.
    pub async fn tokens(&self, paging: &Paging) -> Result<Page<TokenInfo>> {
        self.run(Operation::ListTokens, NO_NAME, || self.bus.tokens(paging)).await
    }

    /// Creates a token, which inherits this one's deny rules. Otherwise an admin could shed them by
    /// making itself another token.
    pub async fn create_token(&self, settings: TokenSettings) -> Result<NewToken> {
        let work = || self.bus.create_token(self.with_own_denies(settings));
        self.run(Operation::CreateToken, NO_NAME, work).await
    }

    fn with_own_denies(&self, mut settings: TokenSettings) -> TokenSettings {
        // Settings with no rules are an error, which inherited rules must not hide.
        let Some(token) = self.token().filter(|_| !settings.rules.is_empty()) else {
            return settings;
        };
        let denies = token.info.rules.iter().filter(|rule| rule.effect == Effect::Deny);
        let missing: Vec<_> =
            denies.filter(|rule| !settings.rules.contains(rule)).cloned().collect();
        settings.rules.extend(missing);
        settings
    }

    /// Revokes a token.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        self.run(Operation::RevokeToken, NO_NAME, || self.bus.revoke_token(id)).await
    }

    /// Lists events.
    pub async fn events(&self, filter: &EventFilter, paging: &Paging) -> Result<Page<Event>> {
        self.run(Operation::ListEvents, NO_NAME, || self.bus.events(filter, paging)).await
    }

    /// Begins a backup.
    pub async fn backup(&self) -> Result<Backup> {
        self.run(Operation::Backup, NO_NAME, || self.bus.backup()).await
    }

    /// The nodes of the bus, and what each owns.
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        self.run(Operation::GetCluster, NO_NAME, || self.bus.cluster()).await
    }

    /// What metrics are made from.
    pub async fn readings(&self) -> Result<Readings> {
        self.run(Operation::GetMetrics, NO_NAME, || self.bus.readings()).await
    }

    /// Whether the bus can store. Anyone may ask, so the cause, which can name files, is left to
    /// the log.
    pub fn is_ready(&self) -> bool {
        self.bus.readiness().is_ok()
    }
}
