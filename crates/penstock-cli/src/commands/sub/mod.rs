//! `penstock sub`.

mod settings;
mod view;

use penstock_client::{Client, ErrorKind, Start, SubscriptionInfo};

use crate::connection::{Connection, all_pages};
use crate::failure::{Failure, Outcome};
use crate::output;
use settings::Settings;

/// Create, inspect, change, pause and delete subscriptions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock sub create charge --topics orders --after audit")]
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
    /// Create a subscription; one that exists is never changed
    #[command(mut_arg("topics", |topics| topics.required(true)), after_help = "Examples:
  penstock sub create audit --topics 'orders,shop.**' --start earliest
  penstock sub create charge --topics orders --after audit --filter 'payload.total > 0'")]
    Create {
        /// The subscription's name
        name: String,
        /// Where it begins: latest, earliest or an RFC 3339 time [default: latest]
        #[arg(long, value_name = "WHERE")]
        start: Option<Start>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the subscriptions
    #[command(after_help = "Example:\n  penstock sub list --json")]
    List,
    /// Show a subscription's settings and how it is doing
    #[command(after_help = "Example:\n  penstock sub show charge")]
    Show {
        /// The subscription's name
        name: String,
    },
    /// Change the settings given, and keep the others
    #[command(
        after_help = "Example:\n  penstock sub update charge --ack-timeout 2m --clear filter"
    )]
    Update {
        /// The subscription's name
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Remove a setting
        #[arg(long, value_name = "SETTING", value_delimiter = ',')]
        #[arg(value_parser = ["event-types", "filter", "body-pattern", "after", "subscriber"])]
        clear: Vec<String>,
        /// Drop a prerequisite even if messages wait for it, which releases them
        #[arg(long)]
        force: bool,
    },
    /// Delete a subscription and drop its backlog
    #[command(after_help = "Example:\n  penstock sub delete charge")]
    Delete {
        /// The subscription's name
        name: String,
        /// Even if a dependent's messages wait for it, which releases them
        #[arg(long)]
        force: bool,
    },
    /// Stop delivery; messages go on gathering
    #[command(after_help = "Example:\n  penstock sub pause charge")]
    Pause {
        /// The subscription's name
        name: String,
    },
    /// Start delivery again
    #[command(after_help = "Example:\n  penstock sub resume charge")]
    Resume {
        /// The subscription's name
        name: String,
    },
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| act(&client, args.action, args.json).await)
}

async fn act(client: &Client, action: Action, json: bool) -> Outcome {
    let done = |sub: SubscriptionInfo, state| {
        sub.warnings.iter().for_each(output::warn);
        let sentence = format!("Subscription {} is {state}.", sub.name);
        if json { output::json(&sub) } else { output::line(sentence) }
    };
    match action {
        Action::Create { name, start, settings } => {
            let mut patch = settings.into_patch();
            patch.set("start", start.map(String::from));
            let sub = client.create_subscription(&name, &patch.over_defaults()?).await;
            let hint = format!("`penstock sub update {name}` changes its settings");
            done(sub.map_err(Failure::hinting(ErrorKind::Conflict, hint))?, "ready")
        }
        Action::List => {
            let subs = all_pages(async |paging| client.subscriptions(paging).await).await?;
            if json { output::json(&subs) } else { view::list(&subs) }
        }
        Action::Show { name } => {
            let sub = client.subscription(&name).await?;
            sub.warnings.iter().for_each(output::warn);
            if json { output::json(&sub) } else { view::show(&sub) }
        }
        Action::Update { name, settings, clear, force } => {
            let patch = settings.into_patch().clearing(&clear)?;
            let sub = client.patch_subscription(&name, &patch, force).await;
            done(sub.map_err(suggest_force)?, "updated")
        }
        Action::Delete { name, force } => {
            client.delete_subscription(&name, force).await.map_err(suggest_force)?;
            if json { Ok(()) } else { output::line(format!("Subscription {name} is deleted.")) }
        }
        Action::Pause { name } => done(client.pause(&name).await?, "paused"),
        Action::Resume { name } => done(client.resume(&name).await?, "resumed"),
    }
}

fn suggest_force(error: penstock_client::Error) -> Failure {
    // A cycle is a conflict too, and force cannot help it.
    if error.kind() == ErrorKind::Conflict && error.detail().contains("force") {
        return Failure::new(error).hint("--force releases them without their prerequisite");
    }
    error.into()
}
