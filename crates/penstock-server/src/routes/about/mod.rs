//! What each route takes and gives, for the OpenAPI document.

mod attempts;
mod controls;
mod erase;
mod messages;
mod operations;
mod recovery;
mod resend;
mod settings;
mod sources;

pub(super) use {
    attempts::*, controls::*, erase::*, messages::*, operations::*, recovery::*, resend::*,
    settings::*, sources::*,
};
