//! Tokens, and a handle on the bus for a token's holder.
//!
//! The server checks what a route's path names. Such a handle adds what only the bus can know:
//! it leaves out of replies what the token may not see, and checks what a change would touch.

use std::sync::Arc;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{
    Action, Effect, Event, EventType, NewToken, Page, Paging, Result, TokenInfo, TokenSettings,
};
use serde_json::json;

use super::Bus;

/// Tokens are for a server in front of the bus. A program that holds a `Bus` needs none.
impl Bus {
    /// Creates a token. Its text is returned this once.
    pub async fn create_token(&self, mut settings: TokenSettings) -> Result<NewToken> {
        // Otherwise an admin could shed its deny rules by making itself another token.
        let own_rules = self.token.iter().flat_map(|token| &token.info.rules);
        let denies = own_rules.filter(|it| it.effect == Effect::Deny && !settings.rules.is_empty());
        let inherited: Vec<_> = denies.filter(|it| !settings.rules.contains(it)).cloned().collect();
        settings.rules.extend(inherited);
        let engine = Arc::clone(&self.engine);
        self.change(async move { engine.create_token(settings).await }).await
    }

    /// Lists tokens, oldest first. An expired one is listed until it is revoked.
    pub async fn tokens(&self, paging: &Paging) -> Result<Page<TokenInfo>> {
        self.engine.token_page(paging)
    }

    /// Revokes a token, and ends the pulls that are waiting with it.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let (engine, id) = (Arc::clone(&self.engine), id.to_owned());
        self.change(async move { engine.revoke_token(&id).await }).await
    }

    pub(super) fn may_inspect(&self, kind: Kind, name: &str) -> bool {
        self.rights.allows(Action::Inspect, kind, name)
    }

    /// Drops `work` if the token is revoked or expires first.
    pub(super) async fn while_token_lasts<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(token) = &self.token else { return work.await };
        tokio::select! {
            biased;
            error = token.ended(&self.engine.services.clock) => Err(error),
            outcome = work => outcome,
        }
    }
}

/// For the server, and no promise.
#[doc(hidden)]
impl Bus {
    /// The handle of the token with this text, if there is one. It may have expired.
    pub fn for_token(&self, text: &[u8]) -> Option<Self> {
        let token = self.engine.token(text)?;
        Some(Self {
            engine: Arc::clone(&self.engine),
            actor: Arc::clone(&token.actor),
            rights: Arc::clone(&token.rights),
            token: Some(token),
            _stop_on_drop: Arc::clone(&self._stop_on_drop),
        })
    }

    /// Fails once this handle's token is revoked or has expired, or while the node could not know.
    pub fn check_token(&self) -> Result<()> {
        self.engine.check_touch()?;
        self.token.as_ref().map_or(Ok(()), |token| token.check(&self.engine.services.clock))
    }

    pub fn rights(&self) -> &Rights {
        &self.rights
    }

    /// Records a refused request. Repeats are told apart by token and route only, which a caller
    /// cannot make more of.
    pub fn record_denial(&self, route: &'static str, request: &str, reason: &str) {
        let id = self.token.as_ref().map(|token| token.info.id.as_str());
        let detail = json!({"request": request, "reason": reason, "token": id, "count": 1});
        let mut event = Event::new(EventType::AccessDenied, detail);
        event.actor = self.actor.to_string();
        let subject = id.map(|id| format!("{id} {route}")).unwrap_or_default();
        self.engine.services.events.coalesce(&subject, event);
    }
}
