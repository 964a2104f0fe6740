//! What each route takes and gives, for the OpenAPI document.

mod controls;
mod messages;
mod operations;
mod recovery;
mod settings;

pub(super) use {controls::*, messages::*, operations::*, recovery::*, settings::*};
