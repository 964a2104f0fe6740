//! `penstock source`.

use std::path::{Path, PathBuf};

use penstock_client::{Client, ErrorKind, Provider, SourceInfo, SourceSettings};

use crate::connection::{Connection, all_pages};
use crate::failure::{Failure, Outcome};
use crate::patch::Patch;
use crate::table::Table;
use crate::units::{format_count, format_time};
use crate::{input, output};

/// Receive webhooks from GitHub, Stripe, Shopify, Slack or a Standard Webhooks sender
#[derive(clap::Args)]
#[command(after_help = "Example:
  penstock source create pay --topic payments --verify stripe --secret-file stripe.secret")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a source, which receives at /in/NAME; one that exists is never changed
    #[command(after_help = "Example:
  penstock source create pay --topic payments --verify stripe --secret-file stripe.secret")]
    #[command(mut_arg("topic", |arg| arg.required(true)))]
    #[command(mut_arg("verify", |arg| arg.required(true)))]
    Create {
        /// The source's name
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the sources
    #[command(after_help = "Example:\n  penstock source list --json")]
    List,
    /// Show a source's settings, and what came of its requests
    #[command(after_help = "Example:\n  penstock source show pay")]
    Show {
        /// The source's name
        name: String,
    },
    /// Change the settings given, and keep the others
    #[command(after_help = "Examples:
  penstock source update pay --key-field data.object.customer
  penstock source update pay --secret-file new.secret --keep-secrets")]
    Update {
        /// The source's name
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Add the secrets given to those that it has, which they would otherwise replace
        #[arg(long)]
        keep_secrets: bool,
        /// Remove a setting
        #[arg(long, value_name = "SETTING", value_parser = ["key-field"])]
        clear: Vec<String>,
    },
    /// Delete a source; what it has published stays
    #[command(after_help = "Example:\n  penstock source delete pay")]
    Delete {
        /// The source's name
        name: String,
    },
}

#[derive(clap::Args)]
struct Settings {
    /// The topic to publish to
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Whose signatures to check: github, stripe, shopify, slack or standard
    #[arg(long, value_name = "PROVIDER")]
    verify: Option<Provider>,
    /// The provider's signing secret; repeat it for up to four
    #[arg(long, value_name = "SECRET")]
    secret: Vec<String>,
    /// A file with a secret, or - for stdin, which keeps it out of the process list
    #[arg(long, value_name = "FILE")]
    secret_file: Vec<PathBuf>,
    /// The field of each body that is its message's key, such as data.object.customer
    #[arg(long, value_name = "PATH")]
    key_field: Option<String>,
}

impl Settings {
    fn has_secrets(&self) -> bool {
        !self.secret.is_empty() || !self.secret_file.is_empty()
    }

    fn into_patch(self, keeps_secrets: bool) -> Outcome<Patch> {
        let mut secrets = self.secret;
        for file in &self.secret_file {
            secrets.push(read_secret(file)?);
        }
        secrets.extend(keeps_secrets.then(|| SourceSettings::REDACTED.to_owned()));
        let mut patch = Patch::new();
        patch.set("topic", self.topic);
        patch.set("verify", self.verify.map(|provider| provider.to_string()));
        patch.set("secrets", (!secrets.is_empty()).then_some(secrets));
        patch.set("key_field", self.key_field);
        Ok(patch)
    }
}

fn read_secret(file: &Path) -> Outcome<String> {
    let text = if file == Path::new("-") {
        input::read_all_text(std::io::stdin(), 1)?
    } else {
        input::read_text(file)?
    };
    Ok(penstock_core::text::trim(&text).to_owned())
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| act(&client, args.action, args.json).await)
}

async fn act(client: &Client, action: Action, json: bool) -> Outcome {
    let done = |source: SourceInfo, state| {
        source.warnings.iter().for_each(output::warn);
        if json {
            return output::json(&source);
        }
        output::line(format!("Source {0} is {state}. It receives at /in/{0}.", source.name))
    };
    match action {
        Action::Create { settings, .. } | Action::Update { settings, keep_secrets: true, .. }
            if !settings.has_secrets() =>
        {
            Err(Failure::usage("give the provider's secret with --secret-file or --secret"))
        }
        Action::Create { name, settings } => {
            let settings = settings.into_patch(false)?.over_defaults()?;
            let source = client.create_source(&name, &settings).await;
            let hint = format!("`penstock source update {name}` changes its settings");
            done(source.map_err(Failure::hinting(ErrorKind::Conflict, hint))?, "ready")
        }
        Action::List => {
            let sources = all_pages(async |paging| client.sources(paging).await).await?;
            if json { output::json(&sources) } else { list(&sources) }
        }
        Action::Show { name } => {
            let source = client.source(&name).await?;
            if json { output::json(&source) } else { show(&source) }
        }
        Action::Update { name, settings, keep_secrets, clear } => {
            let patch = settings.into_patch(keep_secrets)?.clearing(&clear)?;
            done(client.patch_source(&name, &patch).await?, "updated")
        }
        Action::Delete { name } => {
            client.delete_source(&name).await?;
            if json { Ok(()) } else { output::line(format!("Source {name} is deleted.")) }
        }
    }
}

fn list(sources: &[SourceInfo]) -> Outcome {
    if sources.is_empty() {
        output::status(
            "There are no sources. `penstock source create --help` shows how to make one.",
        );
        return Ok(());
    }
    let mut table = Table::new(&["NAME", "VERIFY", "TOPIC", "ACCEPTED", "REFUSED"]);
    for SourceInfo { name, settings, stats, .. } in sources {
        let counts = stats.requests;
        let accepted = format_count(counts.accepted + counts.duplicate);
        let refused = counts.bad_signature + counts.stale + counts.invalid + counts.failed;
        table.row(&[name, &settings.verify, &settings.topic, &accepted, &format_count(refused)]);
    }
    table.print()
}

fn show(source: &SourceInfo) -> Outcome {
    let SourceInfo { name, settings, stats, .. } = source;
    let mut table = Table::fields();
    table.field("Name", name);
    table.field("Created", format_time(source.created_at));
    table.field("Path", format!("/in/{name}"));
    table.field("Verify", settings.verify);
    table.field("Secrets", stats.secret_count);
    table.field("Topic", &settings.topic);
    table.optional("Key field", settings.key_field.as_ref());
    table.field("Accepted", format_count(stats.requests.accepted));
    table.field("Duplicate", format_count(stats.requests.duplicate));
    table.field("Bad signature", format_count(stats.requests.bad_signature));
    table.field("Stale", format_count(stats.requests.stale));
    table.field("Invalid", format_count(stats.requests.invalid));
    table.field("Failed", format_count(stats.requests.failed));
    source.warnings.iter().for_each(output::warn);
    table.print()
}
