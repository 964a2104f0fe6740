//! A webhook's delivery log, and its test requests.

use penstock::{Attempt, Page, WebhookTest};

use crate::openapi::About;
use crate::openapi::shapes::Time;

pub fn list_attempts() -> About {
    About::new("listAttempts", "List what a webhook was sent, and what it answered")
        .details("It is empty unless the webhook has a `log`.")
        .query::<Time>("since", "Only those at or after this time.")
        .query::<Time>("until", "Only those before this time.")
        .query::<String>("message", "Only those of the message with this id.")
        .query::<bool>("ok", "Only those that succeeded, or only those that failed.")
        .paged()
        .gives::<Page<Attempt>>(200, "Newest first.")
}

pub fn test_webhook() -> About {
    About::new("testWebhook", "Send a webhook one signed request now")
        .details("No message is stored. A subscription has one test at a time, and another is 429.")
        .takes::<WebhookTest>()
        .gives::<Attempt>(200, "What came of it, whether or not it succeeded.")
        .refuses(&[409])
}
