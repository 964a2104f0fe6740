//! Creating and revoking tokens.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use penstock_core::access::Rights;
use penstock_core::api::{Event, EventType, NewToken, TokenInfo, TokenSettings};
use serde_json::json;

use super::Settings;
use crate::base::clock::timestamp;
use crate::base::error::{Error, Result};
use crate::base::ids::number_of;
use crate::base::records::TokenRecord;
use crate::base::{keyspace, seal};
use crate::runtime::tokens::hash;
use crate::store::WriteBatch;

const PREFIX: &str = "pst_";

impl Settings {
    pub async fn create_token(self: &Arc<Self>, settings: TokenSettings) -> Result<NewToken> {
        settings.validate()?;
        Rights::compile(&settings.rules)?;
        let text = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(seal::random::<32>()));
        let mut lock = self.lock().await?;
        let now_ms = self.services.clock.wall_ms();
        let number = self.tokens.next_number(now_ms)?;
        let mut info = TokenInfo::default();
        info.id = format!("k{number:016x}");
        info.name = settings.name;
        info.rules = settings.rules;
        info.created_at = timestamp(now_ms);
        info.expires_at = settings.expires_in.map(|it| timestamp(now_ms + it.as_millis() as u64));

        let record = TokenRecord { hash: hash(text.as_bytes()), info: info.clone() };
        let mut batch = WriteBatch::default();
        self.services.root.put_json(&mut batch, keyspace::tokens().and(number).bytes(), &record);
        let TokenInfo { id, name, expires_at, rules, .. } = &info;
        let detail = json!({"id": id, "name": name, "expires_at": expires_at, "rules": rules});
        lock.commit_change(batch, Some(Event::new(EventType::TokenCreated, detail))).await?;
        Ok(NewToken::new(info, text))
    }

    pub async fn revoke_token(self: &Arc<Self>, id: &str) -> Result<()> {
        if id.starts_with(PREFIX) {
            return Err(Error::invalid("a token is revoked by its id, not by its text"));
        }
        let missing = || Error::not_found("token", id);
        let number = number_of('k', id).ok_or_else(missing)?;
        let mut lock = self.lock().await?;
        let token = self.tokens.by_number(number).ok_or_else(missing)?;
        // It stops working even if the disk then fails; it stays listed, to be revoked again.
        token.revoke();
        let mut batch = WriteBatch::default();
        batch.delete(keyspace::tokens().and(number).bytes());
        let detail = json!({"id": token.info.id, "name": token.info.name});
        lock.commit_change(batch, Some(Event::new(EventType::TokenRevoked, detail))).await
    }
}
