//! Checking a manifest's sources, and working out what would become of each.

use penstock_core::api::{Change, ChangeAction, Manifest, SourceSettings};
use penstock_core::limits::{SOURCES, check_room};
use serde_json::json;

use super::about;
use crate::base::error::Result;
use crate::base::tasks::share_thread;
use crate::runtime::catalog::Catalog;
use crate::runtime::source::warning_for;
use crate::settings::differences::change;

/// If it `only_inspects`, the secrets are taken to be the stored ones, so that none can be guessed.
pub(super) async fn plan(
    catalog: &Catalog,
    manifest: &Manifest,
    only_inspects: bool,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let mut count = catalog.read().sources.by_id.len();
    for name in manifest.sources.keys() {
        let change = plan_one(catalog, manifest, name, only_inspects);
        let change = change.map_err(about("source", name))?;
        if change.action == ChangeAction::Create {
            check_room("sources", count, SOURCES).map_err(about("source", name))?;
            count += 1;
        }
        changes.push(change);
        share_thread().await;
    }
    Ok(changes)
}

fn plan_one(
    catalog: &Catalog,
    manifest: &Manifest,
    name: &str,
    only_inspects: bool,
) -> Result<Change> {
    let existing = catalog.source(name).ok();
    let old = existing.as_ref().map(|source| &source.record.settings);
    let mut settings = manifest.sources[name].clone();
    settings.validate()?;

    let given = settings.secrets.len();
    if manifest.dry_run {
        settings.secrets.retain(|secret| secret.expose() != Manifest::NOT_GIVEN);
    }
    let lacks_some = settings.secrets.len() < given;
    if only_inspects {
        settings.secrets.clear();
    }
    if only_inspects || lacks_some {
        settings.secrets.push(SourceSettings::REDACTED.into());
        // A source that is new is a difference whatever its secrets are.
        if old.is_some() {
            settings = settings.unredacted(old)?;
        }
    } else {
        settings = settings.unredacted(old)?;
        settings.keys()?;
    }

    let topic = match manifest.topics.get(&settings.topic) {
        Some(topic) => Some(topic.clone()),
        None => match catalog.topic(&settings.topic) {
            Ok(topic) => Some(topic.config().record.settings.clone()),
            Err(_) if old.is_some_and(|old| old.topic == settings.topic) => None,
            Err(missing) => return Err(missing),
        },
    };
    let mut change = change(name, old.map(|old| json!(old)).as_ref(), &json!({}), &json!(settings));
    change.warnings.extend(warning_for(&settings, topic.as_ref()));
    Ok(change)
}
