//! Tokens: stored as hashes, and all kept in memory so that checking one reads nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use penstock_core::access::Rights;
use penstock_core::api::{
    Error, ErrorKind, Event, EventType, NewToken, Page, Paging, Result, TokenInfo, TokenSettings,
};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::services::Services;
use super::{Engine, keyspace};
use crate::clock::{Clock, timestamp, unix_ms};
use crate::seal;
use crate::store::WriteBatch;

const MOST_TOKENS: usize = 10_000;
const PREFIX: &str = "pst_";
/// A token's number is its time in milliseconds and then this many random bits, so that tokens are
/// listed oldest first.
const RANDOM_BITS: u32 = 20;

/// A token is 256 random bits, so it needs no salt and no slow hash.
type Hash = [u8; 32];

fn hash(token: &[u8]) -> Hash {
    digest(&SHA256, token).as_ref().try_into().expect("SHA-256 is 32 bytes")
}

fn number_of(id: &str) -> Option<u64> {
    u64::from_str_radix(id.strip_prefix('k').filter(|digits| digits.len() == 16)?, 16).ok()
}

#[derive(Serialize, Deserialize)]
struct Record {
    hash: Hash,
    info: TokenInfo,
}

pub(crate) struct Token {
    hash: Hash,
    pub info: TokenInfo,
    pub actor: Arc<str>,
    pub rights: Arc<Rights>,
    revoked: CancellationToken,
}

impl Token {
    pub(super) fn open(services: &Services, key: &[u8], sealed: Bytes) -> Result<Self> {
        let Record { hash, info } = services.root.open_json("token", key, sealed)?;
        let (actor, rights) = (info.name.as_str().into(), Arc::new(Rights::compile(&info.rules)?));
        Ok(Self { hash, info, actor, rights, revoked: CancellationToken::new() })
    }

    /// Fails once it is revoked or has expired.
    pub fn check(&self, clock: &Clock) -> Result<()> {
        match self.revoked.is_cancelled() || self.time_left(clock) == Some(Duration::ZERO) {
            true => Err(self.refusal()),
            false => Ok(()),
        }
    }

    /// Waits until it is revoked or has expired.
    pub async fn ended(&self, clock: &Clock) -> Error {
        loop {
            if let Err(error) = self.check(clock) {
                return error;
            }
            match self.time_left(clock) {
                Some(left) => _ = tokio::time::timeout(left, self.revoked.cancelled()).await,
                None => self.revoked.cancelled().await,
            }
        }
    }

    /// By the wall clock, since that is the time that people are shown.
    fn time_left(&self, clock: &Clock) -> Option<Duration> {
        let left_ms = unix_ms(self.info.expires_at?).saturating_sub(clock.wall_ms());
        Some(Duration::from_millis(left_ms))
    }

    fn refusal(&self) -> Error {
        let detail = match self.info.expires_at.filter(|_| !self.revoked.is_cancelled()) {
            Some(at) => format!("the token expired at {at}"),
            None => "the token was revoked".to_owned(),
        };
        Error::new(ErrorKind::Unauthenticated, detail)
    }
}

#[derive(Default)]
pub(super) struct Tokens {
    by_number: BTreeMap<u64, Arc<Token>>,
    by_hash: HashMap<Hash, Arc<Token>>,
}

impl Tokens {
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.by_number.keys().copied()
    }

    /// Takes in a stored token, or its removal. Tokens never change.
    pub fn set(&mut self, number: u64, token: Option<Token>) {
        match token {
            Some(token) if !self.by_number.contains_key(&number) => {
                let token = Arc::new(token);
                self.by_hash.insert(token.hash, Arc::clone(&token));
                self.by_number.insert(number, token);
            }
            Some(_) => {}
            None => {
                let Some(token) = self.by_number.remove(&number) else { return };
                self.by_hash.remove(&token.hash);
                token.revoked.cancel();
            }
        }
    }

    fn next_number(&self, now_ms: u64) -> Result<u64> {
        if self.by_number.len() >= MOST_TOKENS {
            return Err(Error::conflict(format!(
                "there are {MOST_TOKENS} tokens, expired ones included: revoke some first"
            )));
        }
        let first_free = self.by_number.keys().next_back().map_or(0, |last| last + 1);
        Ok(first_free.max(now_ms << RANDOM_BITS | seal::random_id() >> (64 - RANDOM_BITS)))
    }
}

impl Engine {
    /// The token with this text, expired or not.
    pub(crate) fn token(&self, text: &[u8]) -> Option<Arc<Token>> {
        let hash = hash(text);
        self.tokens.read().by_hash.get(&hash).cloned()
    }

    pub(crate) fn token_page(&self, paging: &Paging) -> Result<Page<TokenInfo>> {
        paging.validate()?;
        let parse = |cursor: &String| number_of(cursor).ok_or_else(|| Error::bad_cursor(cursor));
        let from = paging.cursor.as_ref().map_or(Ok(0), parse)?;
        let tokens = self.tokens.read();
        let mut rest = tokens.by_number.range(from..).map(|(_, token)| &token.info);
        let items = rest.by_ref().take(paging.limit).cloned().collect();
        Ok(Page::new(items, rest.next().map(|next| next.id.clone())))
    }

    pub(crate) async fn create_token(&self, settings: TokenSettings) -> Result<NewToken> {
        settings.validate()?;
        Rights::compile(&settings.rules)?;
        let text = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(seal::random::<32>()));
        let mut lock = self.lock_settings().await?;
        let now = self.services.clock.wall_ms();
        let number = self.tokens.read().next_number(now)?;
        let mut info = TokenInfo::default();
        (info.id, info.created_at) = (format!("k{number:016x}"), timestamp(now));
        info.expires_at = settings.expires_in.map(|it| timestamp(now + it.as_millis() as u64));
        (info.name, info.rules) = (settings.name, settings.rules);

        let record = Record { hash: hash(text.as_bytes()), info: info.clone() };
        let mut batch = WriteBatch::default();
        self.services.root.put_json(&mut batch, keyspace::tokens().and(number).bytes(), &record);
        let TokenInfo { id, name, expires_at, rules, .. } = &info;
        let detail = json!({"id": id, "name": name, "expires_at": expires_at, "rules": rules});
        lock.enact(batch, Some(Event::new(EventType::TokenCreated, detail))).await?;
        Ok(NewToken::new(info, text))
    }

    pub(crate) async fn revoke_token(&self, id: &str) -> Result<()> {
        if id.starts_with(PREFIX) {
            return Err(Error::invalid("a token is revoked by its id, not by its text"));
        }
        let missing = || Error::not_found("token", id);
        let number = number_of(id).ok_or_else(missing)?;
        let mut lock = self.lock_settings().await?;
        let token = self.tokens.read().by_number.get(&number).cloned().ok_or_else(missing)?;
        // It stops working even if the disk then fails; it stays listed, to be revoked again.
        token.revoked.cancel();
        let mut batch = WriteBatch::default();
        batch.delete(keyspace::tokens().and(number).bytes());
        let detail = json!({"id": token.info.id, "name": token.info.name});
        lock.enact(batch, Some(Event::new(EventType::TokenRevoked, detail))).await
    }
}
