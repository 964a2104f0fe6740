//! What `apply` says: the difference on stdout, and all else on stderr.

use penstock_client::{Applied, Change, ChangeAction, Difference, Orphan};
use serde_json::Value;

use crate::failure::Outcome;
use crate::output::{self, excerpt, printable};
use crate::units::{format_count, messages};

/// How many of the orphans that stay are named. A file may be one of many for its bus.
pub const MOST_ORPHANS: usize = 50;

type Kind = &'static str;

fn named(applied: &Applied) -> impl Iterator<Item = (Kind, &Change)> {
    let topics = applied.topics.iter().map(|change| ("topic", change));
    let subscriptions = applied.subscriptions.iter().map(|change| ("subscription", change));
    topics.chain(subscriptions).chain(applied.sources.iter().map(|change| ("source", change)))
}

pub fn changes(applied: &Applied) -> impl Iterator<Item = (Kind, &Change)> {
    named(applied).filter(|(_, change)| change.action != ChangeAction::Keep)
}

/// In the order in which they would be deleted.
pub fn orphans(applied: &Applied) -> impl Iterator<Item = (Kind, &Orphan)> {
    let subscriptions = applied.orphaned_subscriptions.iter().map(|it| ("subscription", it));
    let sources = applied.orphaned_sources.iter().map(|it| ("source", it));
    sources.chain(subscriptions).chain(applied.orphaned_topics.iter().map(|it| ("topic", it)))
}

fn deletions(applied: &Applied) -> impl Iterator<Item = (Kind, &Orphan)> {
    orphans(applied).filter(|(_, orphan)| orphan.deleted)
}

pub fn has_changes(applied: &Applied) -> bool {
    changes(applied).next().is_some() || deletions(applied).next().is_some()
}

/// Every warning, with the name of what it is about.
pub fn warnings(applied: &Applied) -> impl Iterator<Item = String> {
    let of_named = named(applied).map(|(kind, it)| (kind, &it.name, &it.warnings));
    let of_orphans = orphans(applied).map(|(kind, it)| (kind, &it.name, &it.warnings));
    let each = of_named.chain(of_orphans).flat_map(|(kind, name, warnings)| {
        warnings.iter().map(move |warning| format!("{kind} {name}: {warning}"))
    });
    applied.warnings.iter().cloned().chain(each)
}

fn with_backlog(kind: Kind, Orphan { name, backlog, .. }: &Orphan) -> String {
    match backlog {
        Some(count) => format!("{kind} {name} (backlog: {})", messages(*count)),
        None => format!("{kind} {name}"),
    }
}

/// Shows what a dry run says is about to go.
pub fn announce_deletions(plan: &Applied) {
    for (kind, orphan) in deletions(plan) {
        output::status(format_args!("To delete: {}", with_backlog(kind, orphan)));
    }
}

/// Names the orphans that stay.
pub fn name_orphans(applied: &Applied, prune: bool) {
    let staying = Vec::from_iter(orphans(applied).filter(|(_, orphan)| !orphan.deleted));
    for (kind, orphan) in staying.iter().take(MOST_ORPHANS) {
        output::status(format_args!("Not in the file: {}", with_backlog(kind, orphan)));
    }
    if staying.len() > MOST_ORPHANS {
        let more = format_count((staying.len() - MOST_ORPHANS) as u64);
        output::status(format_args!("Not in the file: {more} more, which --json lists"));
    }
    if !staying.is_empty() && !prune {
        output::status("hint: --prune deletes what the file leaves out");
    }
}

pub fn print(applied: &Applied, dry_run: bool) -> Outcome {
    let (mut created, mut updated, mut deleted) = (0, 0, 0);
    for (kind, change) in changes(applied) {
        let is_new = change.action == ChangeAction::Create;
        *(if is_new { &mut created } else { &mut updated }) += 1;
        output::line(format_args!("{} {kind} {}", if is_new { '+' } else { '~' }, change.name))?;
        for Difference { setting, from, to, .. } in &change.differences {
            output::line(printable(&if is_new {
                format!("    {setting} = {}", shown(to))
            } else {
                format!("    {setting}: {} -> {}", shown(from), shown(to))
            }))?;
        }
    }
    for (kind, orphan) in deletions(applied) {
        deleted += 1;
        output::line(format_args!("- {}", with_backlog(kind, orphan)))?;
    }
    let kept = named(applied).count() - created - updated;
    let pruned = |verb| if deleted > 0 { format!("{deleted} {verb}, ") } else { String::new() };
    output::line(if created + updated + deleted == 0 {
        format!("No changes: {kept} up to date.")
    } else if dry_run {
        let pruned = pruned("to delete");
        format!("Dry run: {created} to create, {updated} to update, {pruned}{kept} up to date.")
    } else {
        format!("{created} created, {updated} updated, {}{kept} up to date.", pruned("deleted"))
    })
}

fn shown(value: &Value) -> String {
    if value.is_null() { "(none)".to_owned() } else { excerpt(&value.to_string()) }
}
