//! `penstock topic`.

mod erase;

use std::path::PathBuf;
use std::time::Duration;

use penstock_client::{Client, ErrorKind, ListFilter, TopicInfo};
use penstock_core::units::format_duration;

use crate::connection::{Connection, all_pages};
use crate::failure::{Failure, Outcome};
use crate::labels::{self, Labels, Narrowing};
use crate::patch::Patch;
use crate::table::Table;
use crate::units::{format_count, format_size, format_time, parse_duration, parse_size};
use crate::{input, output};

/// Create, inspect, change and delete topics
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock topic create orders --ordered")]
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
    /// Create a topic; one that exists is never changed
    #[command(after_help = "Example:\n  penstock topic create orders --ordered --retention 30d")]
    Create {
        /// The topic's name, such as orders or shop.orders
        name: String,
        /// How many partitions share its keys, fixed from now on [default: 4]
        #[arg(long, value_name = "N")]
        partitions: Option<u16>,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        labels: Labels,
    },
    /// List the topics
    #[command(after_help = "Example:\n  penstock topic list --json")]
    List {
        #[command(flatten)]
        narrowing: Narrowing,
    },
    /// Show a topic's settings and what it holds
    #[command(after_help = "Example:\n  penstock topic show orders")]
    Show {
        /// The topic's name
        name: String,
    },
    /// Change the settings given, and keep the others
    #[command(
        after_help = "Example:\n  penstock topic update orders --max-bytes 10GiB --clear schema"
    )]
    Update {
        /// The topic's name
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        labels: Labels,
        /// Remove a label; repeat it for more
        #[arg(long, value_name = "NAME")]
        remove_label: Vec<String>,
        /// Remove a setting
        #[arg(long, value_name = "SETTING", value_delimiter = ',')]
        #[arg(value_parser = ["max-bytes", "schema", "labels"])]
        clear: Vec<String>,
    },
    /// Erase messages for good, with their dead letters, failures and results
    #[command(after_help = "Example:\n  penstock topic erase orders --key customer-17 --dry-run")]
    Erase(erase::Args),
    /// Delete a topic and its messages
    #[command(after_help = "Example:\n  penstock topic delete orders")]
    Delete {
        /// The topic's name
        name: String,
        /// Even if a subscription has not settled some of them, or a source feeds it
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Settings {
    /// Refuse a message that has no key
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    ordered: Option<bool>,
    /// How long a message stays at least; an unsettled one stays longer [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retention: Option<Duration>,
    /// The stored size at which publishes are refused, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_bytes: Option<u64>,
    /// How long an idempotency key is remembered [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    dedup_window: Option<Duration>,
    /// A JSON Schema that every payload must meet
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
}

impl Settings {
    fn into_patch(self) -> Outcome<Patch> {
        let mut patch = Patch::new();
        patch.set("ordered", self.ordered);
        patch.set_duration("retention", self.retention);
        patch.set("max_bytes", self.max_bytes);
        patch.set_duration("dedup_window", self.dedup_window);
        patch.set("schema", self.schema.as_deref().map(input::read_document).transpose()?);
        Ok(patch)
    }
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| act(&client, args.action, args.json).await)
}

async fn act(client: &Client, action: Action, json: bool) -> Outcome {
    let done = |topic: TopicInfo, state| {
        if json {
            output::json(&topic)
        } else {
            output::line(format!("Topic {} is {state}.", topic.name))
        }
    };
    match action {
        Action::Create { name, partitions, settings, labels } => {
            let mut patch = settings.into_patch()?;
            labels.add_to(&mut patch, Vec::new())?;
            patch.set("partitions", partitions);
            let topic = client.create_topic(&name, &patch.over_defaults()?).await;
            let hint = format!("`penstock topic update {name}` changes its settings");
            done(topic.map_err(Failure::hinting(ErrorKind::Conflict, hint))?, "ready")
        }
        Action::List { narrowing } => {
            let filter = narrowing.into_filter()?;
            let topics =
                all_pages(async |paging| client.find_topics(&filter, paging).await).await?;
            if topics.is_empty() && !json && filter != ListFilter::default() {
                output::status("No topic matches.");
                return Ok(());
            }
            if json { output::json(&topics) } else { list(&topics) }
        }
        Action::Show { name } => {
            let topic = client.topic(&name).await?;
            if json { output::json(&topic) } else { show(&topic) }
        }
        Action::Update { name, settings, labels, remove_label, clear } => {
            let mut patch = settings.into_patch()?;
            labels.add_to(&mut patch, remove_label)?;
            let patch = patch.clearing(&clear)?;
            done(client.patch_topic(&name, &patch).await?, "updated")
        }
        Action::Erase(args) => erase::run(client, args, json).await,
        Action::Delete { name, force } => {
            let deleted = client.delete_topic_reporting(&name, force).await;
            let hint = Failure::hinting(ErrorKind::Conflict, "--force deletes it anyway");
            deleted.map_err(hint)?.iter().flat_map(|it| &it.warnings).for_each(output::warn);
            if json { Ok(()) } else { output::line(format!("Topic {name} is deleted.")) }
        }
    }
}

fn list(topics: &[TopicInfo]) -> Outcome {
    if topics.is_empty() {
        output::status("There are no topics. `penstock topic create NAME` makes one.");
        return Ok(());
    }
    let mut table = Table::new(&["NAME", "MESSAGES", "SIZE", "PARTITIONS", "ORDERED", "RETENTION"]);
    for TopicInfo { name, settings, stats, .. } in topics {
        table.row(&[
            name,
            &format_count(stats.message_count),
            &format_size(stats.bytes),
            &settings.partitions,
            &settings.ordered,
            &format_duration(settings.retention),
        ]);
    }
    table.print()
}

fn show(topic: &TopicInfo) -> Outcome {
    let TopicInfo { settings, stats, .. } = topic;
    let mut table = Table::fields();
    table.field("Name", &topic.name);
    table.field("Created", format_time(topic.created_at));
    labels::show(&mut table, &settings.labels);
    table.field("Partitions", settings.partitions);
    table.field("Ordered", settings.ordered);
    table.field("Retention", format_duration(settings.retention));
    table.optional("Max bytes", settings.max_bytes.map(format_size));
    table.field("Dedup window", format_duration(settings.dedup_window));
    let schema = settings.schema.as_ref().map(ToString::to_string);
    table.optional("Schema", schema.as_deref().map(output::excerpt));
    table.field("Messages", format_count(stats.message_count));
    table.field("Size", format_size(stats.bytes));
    table.field("Incoming", format!("{}/s", format_size(stats.byte_rate as u64)));
    table.print()
}
