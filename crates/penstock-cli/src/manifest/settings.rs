//! From the file's tables to settings.

use std::collections::BTreeMap;
use std::path::Path;

use penstock_client::{
    Manifest, Provider, SourceSettings, SubscriptionSettings, TopicSettings, WebhookSettings,
};
use penstock_core::limits::quote;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::source::Keys;
use super::variables::first_missing;
use super::{ManifestFile, SECTIONS, SOURCES, SUBSCRIPTIONS, TOPICS};
use crate::failure::{Failure, Outcome};
use crate::output;

pub(super) const LAYOUT: &str =
    "a file has tables such as [topics.orders] and [subscriptions.charge]";

impl ManifestFile {
    pub(super) fn read_tables(&mut self) -> Outcome<Manifest> {
        let mut sections = self.source.tree.as_object().into_iter().flat_map(|it| it.keys());
        if let Some(other) = sections.find(|key| !SECTIONS.contains(&key.as_str())) {
            let failure = Failure::new(format!("unknown key {}", quote(other))).hint(LAYOUT);
            return Err(self.locate(std::slice::from_ref(other), failure));
        }
        let mut subscription = SubscriptionSettings::default().secret("");
        subscription.webhook = Some(WebhookSettings::default());
        let mut manifest = Manifest::default();
        manifest.topics = self.section(TOPICS, &TopicSettings::default())?;
        manifest.subscriptions = self.section(SUBSCRIPTIONS, &subscription)?;
        manifest.sources =
            self.section(SOURCES, &SourceSettings::new("", Provider::Standard, [""]))?;
        Ok(manifest)
    }

    /// `full` has every setting that there is.
    fn section<T: Serialize + DeserializeOwned>(
        &mut self,
        section: &str,
        full: &T,
    ) -> Outcome<BTreeMap<String, T>> {
        let full = serde_json::to_value(full).map_err(Failure::new)?;
        let tables = match self.source.tree.get(section) {
            None => return Ok(BTreeMap::new()),
            Some(Value::Object(tables)) => tables.clone(),
            Some(_) => {
                let failure = Failure::new(format!("{section} must be a table")).hint(LAYOUT);
                return Err(self.locate(&[section.to_owned()], failure));
            }
        };
        let mut all = BTreeMap::new();
        for (name, mut table) in tables {
            let mut keys = vec![section.to_owned(), name.clone()];
            self.check_keys(&table, &full, &full, &mut keys)?;
            self.resolve(&mut table, &mut keys)?;
            all.insert(name, self.typed(table, keys)?);
        }
        Ok(all)
    }

    /// Checks that `given` has the tables and keys of `known`, which is a part of `full`.
    fn check_keys(&self, given: &Value, known: &Value, full: &Value, keys: &mut Keys) -> Outcome {
        let Some(known) = known.as_object() else { return Ok(()) };
        let Some(given) = given.as_object() else {
            let failure = Failure::new(format!("{} must be a table", keys.join(".")));
            return Err(self.locate(keys, failure.hint(LAYOUT)));
        };
        // An empty one is a map, such as that of headers.
        for (key, value) in given.iter().filter(|_| !known.is_empty()) {
            keys.push(key.clone());
            match known.get(key) {
                Some(known) => self.check_keys(value, known, full, keys)?,
                None => return Err(self.locate(keys, unknown(keys, value, full))),
            }
            keys.pop();
        }
        Ok(())
    }

    /// Replaces what a file may write more briefly than the API: variables, a size and a schema.
    fn resolve(&mut self, value: &mut Value, keys: &mut Keys) -> Outcome {
        let setting = if keys.len() == 3 { keys[2].clone() } else { String::new() };
        let inner: Vec<(String, &mut Value)> = match value {
            Value::String(text) => {
                if self.may_lack_secrets
                    && let Some(stand_in) = stand_in_for_secret(keys)
                    && let Some(variable) = first_missing(text)
                {
                    let place = keys.join(".");
                    output::warn(format_args!(
                        "{place} is not compared, since {variable} is not set"
                    ));
                    *value = stand_in;
                    return Ok(());
                }
                let resolved = self.variables.expand(text).and_then(|it| self.text(&setting, it));
                *value = resolved.map_err(|failure| self.locate(keys, failure))?;
                return Ok(());
            }
            Value::Object(members) if setting != "schema" => {
                members.iter_mut().map(|(key, value)| (key.clone(), value)).collect()
            }
            Value::Array(items) => (0..).map(|index: usize| index.to_string()).zip(items).collect(),
            _ => return Ok(()),
        };
        for (key, value) in inner {
            keys.push(key);
            self.resolve(value, keys)?;
            keys.pop();
        }
        Ok(())
    }

    fn text(&self, setting: &str, text: String) -> Outcome<Value> {
        match setting {
            "max_bytes" => crate::units::parse_size(&text).map(Value::from).map_err(Failure::new),
            "schema" if text.trim_start().starts_with('{') => {
                serde_json::from_str(&text).map_err(|error| Failure::new(error).at("in the schema"))
            }
            "schema" => {
                crate::input::read_document(&self.path.parent().unwrap_or(Path::new("")).join(text))
            }
            _ => Ok(text.into()),
        }
    }

    fn typed<T: DeserializeOwned>(&self, table: Value, mut keys: Keys) -> Outcome<T> {
        serde_path_to_error::deserialize(table).map_err(|error| {
            keys.extend(error.path().iter().map(|segment| match segment {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            }));
            let mut message = error.to_string();
            for (rust, toml) in
                [("a sequence", "an array"), ("u16", WHOLE), ("u32", WHOLE), ("u64", WHOLE)]
            {
                message = message.replace(&format!("expected {rust}"), &format!("expected {toml}"));
            }
            let failure = Failure::new(message);
            match self.source.get(&keys) {
                Some(Value::Number(_)) if failure.to_string().contains("string") => self
                    .locate(&keys, failure.hint(r#"write text in quotes, as in "30s" or "1.2""#)),
                _ => self.locate(&keys, failure),
            }
        })
    }
}

/// What leaves a setting as the bus has it, if that setting is a secret.
fn stand_in_for_secret(keys: &[String]) -> Option<Value> {
    match Vec::from_iter(keys.iter().map(String::as_str))[..] {
        [SUBSCRIPTIONS, _, "secret"] => Some(Value::Null),
        [SUBSCRIPTIONS, _, "webhook", "headers", _] => Some(Manifest::NOT_GIVEN.into()),
        [SOURCES, _, "secrets", _] => Some(Manifest::NOT_GIVEN.into()),
        _ => None,
    }
}

const WHOLE: &str = "a whole number in the setting's range";

fn unknown(keys: &[String], value: &Value, full: &Value) -> Failure {
    let failure = Failure::new(format!("unknown setting {}", quote(&keys[2..].join("."))));
    let (mut known, last) = (Vec::new(), keys[keys.len() - 1].to_lowercase());
    for (key, value) in full.as_object().into_iter().flatten() {
        known.push((key, key.clone()));
        let inner = value.as_object().into_iter().flat_map(|it| it.keys());
        known.extend(inner.map(|inner| (inner, format!("{key}.{inner}"))));
    }
    let scored = known.into_iter().map(|(key, path)| (strsim::jaro(key, &last), path));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, path)) if likeness > 0.85 => failure.hint(format!("did you mean {path}?")),
        _ if value.is_object() && keys.len() == 3 => failure.hint(format!(
            "a name with dots needs quotes, as in [{}.{}]",
            keys[0],
            quote(&keys[1..].join("."))
        )),
        _ => failure,
    }
}
