//! Tokens.

use std::sync::Arc;

use penstock_core::api::{Error, NewToken, Page, Paging, Result, TokenInfo, TokenSettings};

use super::Bus;
use crate::runtime::tokens::Token;

/// Tokens are for a server in front of the bus. A program that holds a `Bus` needs none.
impl Bus {
    /// Creates a token. Its text is returned this once.
    pub async fn create_token(&self, settings: TokenSettings) -> Result<NewToken> {
        let changes = Arc::clone(&self.parts().settings);
        self.change(async move { changes.create_token(settings).await }).await
    }

    /// Lists tokens, oldest first. An expired one is listed until it is revoked.
    pub async fn tokens(&self, paging: &Paging) -> Result<Page<TokenInfo>> {
        Ok(self.parts().tokens.page(paging)?)
    }

    /// Revokes a token, and ends the pulls that are waiting with it.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let changes = Arc::clone(&self.parts().settings);
        let id = id.to_owned();
        self.change(async move { changes.revoke_token(&id).await }).await
    }

    /// The token with this text, if there is one. It may have expired.
    pub(crate) fn find_token(&self, text: &[u8]) -> Option<Arc<Token>> {
        self.parts().tokens.find(text)
    }

    /// Fails once a token is revoked or has expired, or while this node could not know that.
    pub(crate) fn check_token(&self, token: &Token) -> Result<()> {
        self.ensure_ownership()?;
        Ok(token.check(&self.parts().services.clock)?)
    }

    /// Waits until a token is revoked or has expired, and says which.
    pub(super) async fn token_ended(&self, token: &Token) -> Error {
        token.ended(&self.parts().services.clock).await.into()
    }
}
