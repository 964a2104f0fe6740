//! Resending messages by their ids.

use penstock::{Counted, Resend};

use crate::openapi::About;

pub fn resend() -> About {
    About::new("resendMessages", "Deliver some retained messages to a subscription again")
        .details(
            "They are marked as replays, and need no `replay_rate`. One that waits for a backoff \
             goes now. An id that the subscription never matched is 404, and nothing is changed.",
        )
        .takes::<Resend>()
        .gives::<Counted>(200, "How many.")
        .refuses(&[409])
}
