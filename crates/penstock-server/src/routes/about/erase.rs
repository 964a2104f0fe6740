//! Erasing messages.

use penstock::{Counted, Erase};

use crate::openapi::About;

pub fn erase() -> About {
    About::new("eraseMessages", "Erase some of a topic's messages for good")
        .details(
            "Their dead letters, failures and results go too, also from a deleted topic of this \
             name. If it fails, the same request finishes the job. It is refused during a backup.",
        )
        .takes::<Erase>()
        .gives::<Counted>(200, "How many.")
        .refuses(&[409])
}
