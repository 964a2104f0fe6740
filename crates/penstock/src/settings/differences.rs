//! How two sets of settings differ.

use std::collections::BTreeSet;

use penstock_core::api::{Change, ChangeAction, Difference, WebhookSettings};
use serde::Serialize;
use serde_json::Value;

/// `old` is what exists, if anything does, and `blank` what a new one is compared with.
pub(super) fn change<T: Serialize>(name: &str, old: Option<&T>, blank: &T, new: &T) -> Change {
    let [from, to] =
        [old.unwrap_or(blank), new].map(|it| serde_json::to_value(it).unwrap_or_default());
    let mut differences = Vec::new();
    compare("", &from, &to, &mut differences);
    let action = match old {
        None => ChangeAction::Create,
        Some(_) if differences.is_empty() => ChangeAction::Keep,
        Some(_) => ChangeAction::Update,
    };
    Change::new(name.to_owned(), action, differences)
}

fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<Difference>) {
    if from == to {
        return;
    }
    if path == "webhook" && (from.is_null() || to.is_null()) {
        // What is worth showing of a webhook that comes or goes is what it sets.
        let mut blank = serde_json::to_value(WebhookSettings::default()).unwrap_or_default();
        blank["url"] = Value::Null;
        let [from, to] = [from, to].map(|it| if it.is_null() { &blank } else { it });
        return compare(path, from, to, found);
    }
    if let (Some(old), Some(new)) = (from.as_object(), to.as_object())
        && path != "schema"
    {
        for field in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let inner = if path.is_empty() { field.clone() } else { format!("{path}.{field}") };
            compare(&inner, &from[field], &to[field], found);
        }
        return;
    }
    let is_secret = matches!(path, "secret" | "secrets") || path.starts_with("webhook.headers.");
    let shown = |value: &Value| {
        if is_secret && !value.is_null() { WebhookSettings::REDACTED.into() } else { value.clone() }
    };
    found.push(Difference::new(path.to_owned(), shown(from), shown(to)));
}

/// The names of the settings that differ. Values stay out of the event log, as some are secret.
pub(super) fn changed_fields<T: Serialize>(old: &T, new: &T) -> Vec<String> {
    let [old, new] = [old, new].map(|it| serde_json::to_value(it).unwrap_or_default());
    let fields = new.as_object().into_iter().flatten();
    fields
        .filter(|(name, value)| old.get(name) != Some(value))
        .map(|(name, _)| name.clone())
        .collect()
}
