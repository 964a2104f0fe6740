//! What a subscription keeps for the verdict on its health. It has no task and no timer.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use penstock_core::delivery::Millis;
use tokio::time::Instant;

pub(crate) struct Vitals {
    /// When a worker was last heard from on this node, or 0 if none has been.
    heard_at: AtomicU64,
    spell: Mutex<Spell>,
}

/// The time since the subscription was loaded, paused, resumed or given another webhook. What
/// happened before that says nothing of how it is doing now.
#[derive(Clone)]
pub(crate) struct Spell {
    pub began: Instant,
    /// The pause that it began with, once that has been found in the event log.
    pub pause: Option<Pause>,
}

#[derive(Clone)]
pub(crate) struct Pause {
    pub at_ms: u64,
    /// The webhook's reply, unless an operator paused it.
    pub refusal: Option<String>,
    /// The `disable_after` that ran out, if that is what paused it.
    pub disabled_after: Option<String>,
}

impl Vitals {
    pub fn new() -> Self {
        let spell = Spell { began: Instant::now(), pause: None };
        Self { heard_at: AtomicU64::new(0), spell: Mutex::new(spell) }
    }

    /// Notes a pull, a request to settle, or the end of a push.
    pub fn note_worker(&self, now: Millis) {
        self.heard_at.store(now, Ordering::Relaxed);
    }

    pub fn heard_at(&self) -> Option<Millis> {
        Some(self.heard_at.load(Ordering::Relaxed)).filter(|at| *at > 0)
    }

    pub fn spell(&self) -> Spell {
        self.spell.lock().clone()
    }

    pub(super) fn begin_spell(&self) {
        *self.spell.lock() = Spell { began: Instant::now(), pause: None };
    }

    /// Puts other words in the place of the reply that paused it, if one did.
    pub fn replace_refusal(&self, text: &str) {
        if let Some(Pause { refusal: Some(refusal), .. }) = &mut self.spell.lock().pause {
            text.clone_into(refusal);
        }
    }

    /// Keeps the first pause that is offered, unless the spell began after the search for it did.
    pub fn offer_pause(&self, pause: Pause, search_began: Instant) {
        let spell = &mut *self.spell.lock();
        if spell.began <= search_began {
            spell.pause.get_or_insert(pause);
        }
    }
}
