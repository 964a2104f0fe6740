//! The secrets that sign webhooks.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::{limits, units};

const PREFIX: &str = "whsec_";

/// A signing secret. A subscription's is `whsec_` and 24 to 64 bytes in base64. `Debug` does not
/// show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Its text, as a Standard Webhooks library takes it.
    pub fn expose(&self) -> &str {
        &self.0
    }

    #[doc(hidden)]
    pub fn from_key(key: [u8; 32]) -> Self {
        Self(format!("{PREFIX}{}", BASE64_STANDARD.encode(key)))
    }

    /// The bytes that sign. The error does not repeat the text.
    #[doc(hidden)]
    pub fn key(&self) -> Result<Vec<u8>> {
        let problem = match self.0.strip_prefix(PREFIX).map(|text| BASE64_STANDARD.decode(text)) {
            Some(Ok(key)) if (24..=64).contains(&key.len()) => return Ok(key),
            Some(Ok(key)) => format!("has {} bytes", key.len()),
            Some(Err(_)) => "is not padded base64".to_owned(),
            None => "lacks the prefix".to_owned(),
        };
        Err(Error::invalid(format!(
            "secret must be {PREFIX} and 24 to 64 bytes in base64, but it {problem}"
        )))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A request to replace a subscription's secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rotation {
    /// The new secret. By default, a random one.
    pub secret: Option<Secret>,
    /// How long the old secret signs beside the new one: 24 hours by default.
    #[serde(with = "units::duration")]
    #[cfg_attr(feature = "schemas", schemars(with = "crate::schemas::Duration"))]
    pub overlap: Duration,
}

impl Default for Rotation {
    fn default() -> Self {
        Self { secret: None, overlap: Duration::from_secs(24 * 3600) }
    }
}

impl Rotation {
    setters!(secret: impl Into<Secret> => Some, overlap: Duration);

    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        self.secret.as_ref().map(Secret::key).transpose()?;
        limits::check_duration("overlap", self.overlap, Duration::ZERO, limits::DURATION)
    }
}
