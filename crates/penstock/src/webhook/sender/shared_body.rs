//! Request bodies that many webhooks send at once, so that a large message is not copied for each.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use penstock_core::api::WebhookFormat;

use crate::base::message::{Batch, Delivery};

/// A message above this size has a batch to itself. A smaller one is cheaper to copy.
const LARGE_BYTES: usize = 64 << 10;

/// The large bodies that are being sent.
static IN_USE: Mutex<Vec<Weak<Rendered>>> = Mutex::new(Vec::new());

struct Rendered {
    batch: Arc<Batch>,
    /// All else that a body depends on: the sequence, the format, the attempt, and if it is a replay.
    variant: (u64, WebhookFormat, u32, bool),
    body: Vec<u8>,
}

struct Lent(Arc<Rendered>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0.body
    }
}

/// The body of a request for one message. It is rendered only if no other request has it.
pub(super) fn find_or_render(
    delivery: &Delivery,
    format: WebhookFormat,
    render: impl FnOnce() -> Vec<u8>,
) -> Bytes {
    if delivery.stored_bytes() <= LARGE_BYTES {
        return render().into();
    }
    let variant = (delivery.sequence(), format, delivery.attempt(), delivery.replay());
    let is_same =
        |it: &Arc<Rendered>| Arc::ptr_eq(&it.batch, &delivery.batch) && it.variant == variant;
    let found = IN_USE.lock().iter().filter_map(Weak::upgrade).find(is_same);
    let rendered = found.unwrap_or_else(|| {
        // The lock is not held meanwhile, so each thread may make one copy too many.
        let new =
            Arc::new(Rendered { batch: Arc::clone(&delivery.batch), variant, body: render() });
        let mut in_use = IN_USE.lock();
        in_use.retain(|it| it.strong_count() > 0);
        in_use.push(Arc::downgrade(&new));
        new
    });
    Bytes::from_owner(Lent(rendered))
}
