//! How the one memory budget is shared out.

use penstock_core::api::SubscriptionSettings;
use penstock_core::delivery::Policy;
use penstock_core::units::millis;

/// What is used whatever the budget: the program's code, and the stores' caches and buffers.
const FIXED_BYTES: usize = 64 << 20;
/// About what a message in a ready set costs, with the set's slack and its key's queue.
const READY_MESSAGE_BYTES: usize = 400;

/// A lane may keep a ledger page that it is not using for each this much of its share.
const SPARE_PAGE_BYTES: usize = 32 << 10;

/// A webhook's request may be in flight for each this much. With its connection it takes about 40 KiB.
const REQUEST_SHARE_BYTES: usize = 168 << 10;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    pub total_bytes: usize,
}

impl Budget {
    /// What there is to share out. The allocator holds about half as much again as is in use.
    fn shared_bytes(self) -> usize {
        self.total_bytes.saturating_sub(FIXED_BYTES).max(self.total_bytes / 4) / 3 * 2
    }

    /// Batches that were lately written or read.
    pub fn cache_bytes(self) -> usize {
        self.shared_bytes() / 8
    }

    /// Idempotency keys and idle key queues, before they move to temporary files.
    pub fn spill_bytes(self) -> usize {
        self.shared_bytes() / 10
    }

    /// Publishes in progress.
    pub fn publishes_bytes(self) -> usize {
        self.shared_bytes() / 4
    }

    /// The bodies of pulls and acks in progress. Those of all other requests get as much again, and
    /// so do bodies that are still compressed.
    pub fn requests_bytes(self) -> usize {
        self.shared_bytes() / 32
    }

    /// The bodies of requests to sources, which anybody may send.
    pub fn ingest_bytes(self) -> usize {
        self.shared_bytes() / 16
    }

    /// Replies that hold messages, until they are sent.
    pub fn replies_bytes(self) -> usize {
        self.shared_bytes() / 8
    }

    /// The payloads in one reply to a pull or a list. A reply has one message whatever its size.
    pub fn reply_bytes(self) -> usize {
        (self.total_bytes / 64).clamp(1, 8 << 20)
    }

    /// The messages in flight to all webhooks and handlers, beyond a little that each is assured of.
    pub fn push_bytes(self) -> usize {
        self.shared_bytes() / 8
    }

    /// The messages that did not fit there, while they are written to a webhook's socket.
    pub fn unloaded_push_bytes(self) -> usize {
        self.shared_bytes() / 16
    }

    /// The attempts that wait to be written to delivery logs.
    pub fn attempts_bytes(self) -> usize {
        self.shared_bytes() / 32
    }

    /// How many requests all webhooks may have in flight.
    pub fn webhook_requests(self) -> usize {
        (self.total_bytes / REQUEST_SHARE_BYTES).max(256)
    }

    /// The messages that other nodes have been asked for, until they are part of a reply.
    pub fn takes_bytes(self) -> usize {
        2 * self.reply_bytes()
    }

    /// A lane's settings, given how many lanes share the budget.
    pub fn policy(self, settings: &SubscriptionSettings, lanes: usize) -> Policy {
        let share = self.shared_bytes() / 8 / lanes.max(1);
        let wanted = (settings.max_in_flight as usize).clamp(256, 4096);
        Policy {
            ack_timeout: millis(settings.ack_timeout),
            durable_leases: settings.durable_leases,
            max_age: settings.max_age.map(millis),
            max_attempts: settings.retry.max_attempts,
            initial_backoff: millis(settings.retry.initial_backoff),
            max_backoff: millis(settings.retry.max_backoff),
            receiver_since: 0,
            max_per_key: settings.max_per_key,
            hold_key: settings.hold_key,
            read_ahead: wanted.min(share / READY_MESSAGE_BYTES).max(16),
            key_memory_bytes: share,
            spare_pages: (share / SPARE_PAGE_BYTES).min(4),
            exact_buffer: settings.max_buffer.is_some(),
        }
    }
}
