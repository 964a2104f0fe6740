//! `penstock replay`.

mod start;
mod view;
mod watch;

use penstock_client::{Client, ErrorKind, ReplayInfo};

use crate::connection::{Connection, all_pages};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::Signals;

/// Deliver a time range of retained messages to a subscription
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock replay start charge --from 2h --rate 100")]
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
    /// Start a replay, and print its id; on a terminal, show its progress until it ends
    #[command(after_help = "\
A TIME is 2h (ago), 2026-12-25, '2026-12-25 14:00' or RFC 3339. With no offset it is local.

Examples:
  penstock replay start charge --from 2h --rate 100
  penstock replay start charge --from '2026-12-25 14:00' --to 10m --include-acked --dry-run")]
    Start(start::Args),
    /// List the replays, oldest first
    #[command(after_help = "Example:\n  penstock replay list")]
    List,
    /// Show a replay and how far it has come
    #[command(after_help = "Example:\n  penstock replay show ID --wait")]
    Show {
        /// The replay's id
        id: String,
        /// Wait until it ends
        #[arg(long)]
        wait: bool,
    },
    /// Stop a replay; what was acked stays acked
    #[command(after_help = "Example:\n  penstock replay cancel ID")]
    Cancel {
        /// The replay's id
        id: String,
    },
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| act(&client, args.action, args.json).await)
}

async fn act(client: &Client, action: Action, json: bool) -> Outcome {
    match action {
        Action::Start(args) => start::run(client, args, json).await,
        Action::List => {
            let replays = all_pages(async |paging| client.replays(paging).await).await?;
            if json { output::json(&replays) } else { view::list(&replays) }
        }
        Action::Show { id, wait } => {
            let mut replay = find(client, &id).await?;
            if wait {
                replay = watch::until_ended(client, replay, Signals::listen()?).await?;
            }
            if json { output::json(&replay) } else { view::show(&replay) }?;
            if wait { watch::verdict(&replay) } else { Ok(()) }
        }
        Action::Cancel { id } => {
            client.cancel_replay(&find(client, &id).await?.id).await?;
            let replay = find(client, &id).await?;
            if json { output::json(&replay) } else { output::line(view::summary(&replay)) }
        }
    }
}

async fn find(client: &Client, id: &str) -> Outcome<ReplayInfo> {
    let hint = "`penstock replay list` shows the replays";
    client.replay(id.trim()).await.map_err(Failure::hinting(ErrorKind::NotFound, hint))
}
