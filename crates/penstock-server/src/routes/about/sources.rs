//! Sources.

use penstock::{Page, SourceInfo, SourceSettings};

use super::settings::{CREATE_ONLY, REPLACES};
use crate::openapi::About;
use crate::openapi::shapes::{Binary, Received};

pub fn list_sources() -> About {
    About::new("listSources", "List sources").paged().gives::<Page<SourceInfo>>(200, "By name.")
}

pub fn get_source() -> About {
    About::new("getSource", "Get a source")
        .tagged()
        .gives::<SourceInfo>(200, "Its settings and stats, without its secrets.")
}

pub fn put_source() -> About {
    About::new("putSource", "Create or replace a source")
        .conditional()
        .tagged()
        .details(REPLACES)
        .header::<String>("If-None-Match", CREATE_ONLY)
        .replaces::<SourceSettings>()
        .gives::<SourceInfo>(200, "It existed.")
        .gives::<SourceInfo>(201, "It was created.")
        .refuses(&[409])
}

pub fn patch_source() -> About {
    About::new("patchSource", "Change a source")
        .conditional()
        .tagged()
        .details("A JSON merge patch. The secrets stay unless it names `secrets`.")
        .patches::<SourceSettings>()
        .gives::<SourceInfo>(200, "It was changed.")
}

pub fn delete_source() -> About {
    About::new("deleteSource", "Delete a source")
        .conditional()
        .details("What it has published stays.")
        .gives_nothing(204, "It was deleted.")
}

pub fn receive() -> About {
    About::new("receiveWebhook", "Receive a provider's webhook")
        .details(
            "The provider's signature headers stand in for a token, and one that is missing, wrong \
             or old is 401. The body is published byte for byte.",
        )
        .takes_as::<Binary>("application/octet-stream")
        .also_takes::<Binary>("*/*")
        .optional_body()
        .gives::<Received>(200, "It is on disk, or it was Slack's challenge.")
        .refuses(&[400, 401, 422])
}
