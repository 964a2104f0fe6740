//! `penstock apply`, and `serve --apply`.

mod report;

use std::path::PathBuf;

use penstock::Bus;
use penstock_client::{Applied, Change, Client, Manifest};

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::manifest::ManifestFile;
use crate::output;

/// Create or update the topics, subscriptions and sources that a TOML file describes
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  penstock apply bus.toml --dry-run
  SHIP_TOKEN=... penstock apply bus.toml --prune
  penstock apply bus.toml --prune --dry-run --exit-code

A file, whose tables may come in any order:
  [topics.orders]
  ordered = true

  [subscriptions.charge]
  topics = ["orders"]

  [subscriptions.ship]
  topics = ["orders"]
  after = ["charge"]
  webhook.url = "https://ship.example/hook"
  webhook.headers.Authorization = "Bearer ${SHIP_TOKEN}"

All of it is checked before anything changes. An omitted setting takes its default, and nothing is deleted without --prune."#)]
pub struct Args {
    /// The file, or - for stdin
    file: PathBuf,
    /// Check the file and show the difference, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit with 3 if applying the file would change anything
    #[arg(long, requires = "dry_run")]
    exit_code: bool,
    /// Delete what the file leaves out, with its backlog
    #[arg(long)]
    prune: bool,
    /// Release messages that wait for a removed prerequisite; let --prune delete more than the file
    /// names, or a topic with unsettled messages
    #[arg(long)]
    force: bool,
    /// Print the difference as JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Outcome {
    let read = if args.exit_code { ManifestFile::read_to_compare } else { ManifestFile::read };
    let file = read(&args.file)?;
    // A difference that it would take force to remove is drift like any other.
    let force = args.force || args.exit_code;
    let manifest = file.manifest.clone().dry_run(args.dry_run).force(force).prune(args.prune);
    args.connection.run(async |client| {
        if args.prune && !args.dry_run {
            report::announce_deletions(
                &apply(&client, &file, &manifest.clone().dry_run(true)).await?,
            );
        }
        let applied = apply(&client, &file, &manifest).await?;
        report::warnings(&applied).for_each(output::warn);
        let printed = if args.json {
            output::json(&applied)
        } else {
            report::name_orphans(&applied, args.prune);
            report::print(&applied, args.dry_run)
        };
        let has_failed = printed.as_ref().is_err_and(|failure| !failure.is_output_closed());
        if args.exit_code && report::has_changes(&applied) && !has_failed {
            return Err(Failure::drift());
        }
        printed
    })
}

async fn apply(client: &Client, file: &ManifestFile, manifest: &Manifest) -> Outcome<Applied> {
    let mut applied = client.apply(manifest).await.map_err(|error| {
        let needs_force = error.detail().contains("use force");
        let failure = file.blame(error).unwrap_or_else(Failure::from);
        if needs_force {
            failure.hint("--dry-run --force shows what --force would do")
        } else {
            failure
        }
    })?;
    file.conceal(&mut applied);
    Ok(applied)
}

/// Applies a file to a bus that is about to be served.
pub async fn at_start(bus: &Bus, file: &ManifestFile) -> Outcome {
    let applied = bus.acting_as("system").apply(file.manifest.clone()).await;
    let mut applied = applied.map_err(|error| file.blame(error).unwrap_or_else(Failure::new))?;
    file.conceal(&mut applied);
    for (kind, Change { name, action, .. }) in report::changes(&applied) {
        tracing::info!(kind, name, %action, "applied");
    }
    for warning in report::warnings(&applied) {
        tracing::warn!("{}", output::printable(&warning));
    }
    for (kind, orphan) in report::orphans(&applied).take(report::MOST_ORPHANS) {
        tracing::info!(kind, name = orphan.name, "not in the file");
    }
    Ok(())
}
