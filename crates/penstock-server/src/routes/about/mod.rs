//! What each route takes and gives, for the OpenAPI document.

mod controls;
mod messages;
mod operations;
mod recovery;
mod resend;
mod settings;

pub(super) use {controls::*, messages::*, operations::*, recovery::*, resend::*, settings::*};
