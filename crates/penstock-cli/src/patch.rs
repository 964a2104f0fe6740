//! The settings that flags name, as a JSON merge patch. `create` applies it to the defaults.

use std::time::Duration;

use penstock_core::units::format_duration;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};

/// Settings by their names in the API; `retry.max_attempts` is a nested one.
#[derive(Serialize)]
pub struct Patch(Value);

impl Patch {
    pub fn new() -> Self {
        Self(json!({}))
    }

    /// Sets a setting, if its flag was given.
    pub fn set(&mut self, setting: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            *self.place(setting) = value.into();
        }
    }

    pub fn set_duration(&mut self, setting: &str, value: Option<Duration>) {
        self.set(setting, value.map(format_duration));
    }

    fn place(&mut self, setting: &str) -> &mut Value {
        setting.split('.').fold(&mut self.0, |parent, name| &mut parent[name])
    }

    /// The patch for an `update`, which also removes the settings whose flags `--clear` names.
    pub fn clearing(mut self, flags: &[String]) -> Outcome<Self> {
        for flag in flags {
            let setting = match flag.strip_prefix("webhook-") {
                // Naming a part would bring back the whole.
                Some(_) if flags.iter().any(|other| other == "webhook") => continue,
                Some("header") => "webhook.headers".to_owned(),
                Some(part) => format!("webhook.{part}"),
                None => flag.clone(),
            };
            let place = self.place(&setting.replace('-', "_"));
            if !place.is_null() {
                let other = if flag == "labels" { "label" } else { flag };
                return Err(Failure::usage(format!("--{other} cannot go with --clear {flag}")));
            }
        }
        if self.0 == json!({}) {
            return Err(Failure::usage("nothing to change").hint("--help lists the settings"));
        }
        Ok(self)
    }

    /// The settings for a `create`.
    pub fn over_defaults<T: DeserializeOwned>(self) -> Outcome<T> {
        serde_json::from_value(self.0).map_err(Failure::usage)
    }
}
