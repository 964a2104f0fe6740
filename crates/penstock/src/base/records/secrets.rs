//! A subscription's signing secrets, as they are stored.

use penstock_core::api::{Rotation, Secret};
use penstock_core::units::millis;
use serde::{Deserialize, Serialize};

use crate::base::seal;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub current: Secret,
    pub previous: Option<Retiring>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retiring {
    pub secret: Secret,
    /// The end of the overlap, by the wall clock.
    pub until_ms: u64,
}

impl Secrets {
    pub fn new(chosen: Option<Secret>) -> Self {
        Self { current: chosen.unwrap_or_else(|| Secret::from_key(seal::random())), previous: None }
    }

    /// Rotating to the present secret can only shorten the overlap, so it is safe to repeat.
    pub fn rotate(&mut self, rotation: Rotation, now_ms: u64) {
        let until_ms = now_ms + millis(rotation.overlap);
        let new = Self::new(rotation.secret).current;
        if new != self.current {
            let secret = std::mem::replace(&mut self.current, new);
            self.previous = Some(Retiring { secret, until_ms });
        } else if let Some(previous) = &mut self.previous {
            previous.until_ms = previous.until_ms.min(until_ms);
        }
        self.previous.take_if(|previous| previous.until_ms <= now_ms);
    }
}
