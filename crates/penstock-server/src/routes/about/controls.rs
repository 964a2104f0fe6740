//! An operator's controls on messages.

use penstock::{Counted, Skip};

use crate::openapi::About;

pub fn skip() -> About {
    About::new("skipMessages", "Discard some of a subscription's unsettled messages")
        .details("Its dependents skip them. Dead letters, and what a worker has, are passed over.")
        .takes::<Skip>()
        .gives::<Counted>(200, "How many.")
}

pub fn cancel() -> About {
    About::new("cancelMessage", "Cancel a delayed message that is not yet due")
        .query::<bool>("dry_run", "Only say whether it can be cancelled.")
        .gives_nothing(204, "No subscription will get it.")
        .refuses(&[409])
}
