//! `penstock dlq`.

mod act;
mod view;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use penstock_client::{Category, Client, DeadLetterFilter, ErrorKind, RawJson};

use crate::connection::{Connection, all_pages};
use crate::failure::{Failure, Outcome};
use crate::input::read_text;
use crate::output;
use act::{Selection, Verb};

/// Inspect, retry, resolve, discard and redirect dead letters
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock dlq causes
  penstock dlq retry --subscription charge")]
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
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  penstock dlq list --subscription charge")]
    List {
        #[command(flatten)]
        tests: Tests,
        /// The most to list [default: 100, or all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<NonZeroUsize>,
    },
    /// Show a dead letter, its message and its whole reason
    #[command(after_help = "Example:\n  penstock dlq show ID --payload > order.json")]
    Show {
        /// The dead letter's id, as `dlq list` prints it
        id: String,
        /// Print only the payload, byte for byte
        #[arg(long, conflicts_with = "json")]
        payload: bool,
    },
    /// Group dead letters by why they failed, the commonest first
    #[command(after_help = "Example:\n  penstock dlq causes --subscription charge")]
    Causes {
        /// Only those of this subscription
        #[arg(long, alias = "sub", value_name = "NAME")]
        subscription: Option<String>,
    },
    /// Give dead letters back to their subscription, with fresh attempts
    #[command(
        after_help = "Examples:\n  penstock dlq retry --subscription charge --category timeout\n  penstock dlq retry ID --payload-file corrected.json"
    )]
    Retry {
        #[command(flatten)]
        selection: Selection,
        /// A corrected JSON payload for one dead letter, which only its subscription gets
        #[arg(long, value_name = "JSON", value_parser = RawJson::from_text, requires = "ids")]
        payload: Option<RawJson>,
        /// A file with such a payload
        #[arg(long, value_name = "FILE", conflicts_with = "payload", requires = "ids")]
        payload_file: Option<PathBuf>,
    },
    /// Count dead letters as acked, having handled them by other means; dependents go on
    #[command(after_help = "Example:\n  penstock dlq resolve ID")]
    Resolve {
        #[command(flatten)]
        selection: Selection,
        /// The result of one dead letter, which its dependents get
        #[arg(long, value_name = "JSON", value_parser = RawJson::from_text, requires = "ids")]
        result: Option<RawJson>,
    },
    /// Drop dead letters for good; dependents skip their messages
    #[command(after_help = "Example:\n  penstock dlq discard --category expired --dry-run")]
    Discard {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Publish dead letters to another topic, then drop them; dependents skip their messages
    #[command(
        after_help = "Example:\n  penstock dlq redirect --subscription charge --to quarantine"
    )]
    Redirect {
        #[command(flatten)]
        selection: Selection,
        /// The topic to publish them to
        #[arg(long, value_name = "TOPIC")]
        to: String,
    },
}

// A dead letter must pass all that are given.
#[derive(clap::Args)]
struct Tests {
    /// Those of this subscription
    #[arg(long, alias = "sub", value_name = "NAME")]
    subscription: Option<String>,
    /// Those published to this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Those of this category, such as nacked, timeout, http_5xx or expired
    #[arg(long)]
    category: Option<Category>,
    /// Those of this cause, as `dlq causes` prints it
    #[arg(long, value_name = "ID")]
    cause: Option<String>,
    /// Those whose messages have this key
    #[arg(long)]
    key: Option<String>,
}

impl Tests {
    fn into_filter(self) -> DeadLetterFilter {
        let mut filter = DeadLetterFilter::default();
        (filter.subscription, filter.topic) = (self.subscription, self.topic);
        (filter.category, filter.cause, filter.key) = (self.category, self.cause, self.key);
        filter
    }
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| perform(&client, args.action, args.json).await)
}

async fn perform(client: &Client, action: Action, json: bool) -> Outcome {
    match action {
        Action::List { tests, limit } => {
            let (filter, limit) = (tests.into_filter(), limit.map(NonZeroUsize::get));
            if view::list(client, &filter, limit, json).await? == 0 {
                warn_of_unknown_names(client, &filter).await;
            }
            Ok(())
        }
        Action::Show { id, payload } => {
            let hint = "`penstock dlq list` shows the dead letters that remain";
            let letter = client.dead_letter(id.trim()).await;
            let letter = letter.map_err(Failure::hinting(ErrorKind::NotFound, hint))?;
            match (payload, json) {
                (true, _) => view::payload(&letter),
                (_, true) => output::json(&letter),
                _ => view::show(&letter),
            }
        }
        Action::Causes { subscription } => {
            let name = subscription.as_deref();
            let causes = all_pages(async |paging| client.causes(name, paging).await).await?;
            if let Some(name) = name.filter(|_| causes.is_empty()) {
                warn_of_unknown_names(client, &DeadLetterFilter::default().subscription(name))
                    .await;
            }
            if json { output::json(&causes) } else { view::causes(&causes) }
        }
        Action::Retry { selection, payload, payload_file } => {
            let payload = payload_file.as_deref().map(read_json).transpose()?.or(payload);
            act::run(client, Verb::Retry { payload }, selection, json).await
        }
        Action::Resolve { selection, result } => {
            act::run(client, Verb::Resolve { result }, selection, json).await
        }
        Action::Discard { selection, yes } => {
            act::run(client, Verb::Discard { yes }, selection, json).await
        }
        Action::Redirect { selection, to } => {
            act::run(client, Verb::Redirect { to }, selection, json).await
        }
    }
}

fn read_json(file: &Path) -> Outcome<RawJson> {
    RawJson::from_text(&read_text(file)?).map_err(|error| Failure::new(error).at(file.display()))
}

/// Dead letters outlive their subscription and topic, so the server takes any name. A mistyped one
/// would look like good news.
async fn warn_of_unknown_names(client: &Client, filter: &DeadLetterFilter) {
    let mut errors = Vec::new();
    if let Some(name) = &filter.subscription {
        errors.extend(client.subscription(name).await.err());
    }
    if let Some(name) = &filter.topic {
        errors.extend(client.topic(name).await.err());
    }
    errors.iter().filter(|error| error.kind() == ErrorKind::NotFound).for_each(output::warn);
}
