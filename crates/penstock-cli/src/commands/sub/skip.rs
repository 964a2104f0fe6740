//! `penstock sub skip`.

use penstock_client::{Client, Skip, Timestamp};

use crate::counts::report;
use crate::failure::Outcome;
use crate::times::parse_time;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("chosen").required(true).args(["ids", "key", "before"]))]
pub struct Args {
    /// The subscription's name
    name: String,
    /// The messages' ids; or choose them by a flag
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Those with this key
    #[arg(long)]
    key: Option<String>,
    /// Those published before this: an RFC 3339 time, or a duration ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before: Option<Timestamp>,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(client: &Client, args: Args, json: bool) -> Outcome {
    let mut skip = Skip::default().dry_run(args.dry_run);
    (skip.key, skip.before) = (args.key, args.before);
    if !args.ids.is_empty() {
        skip = skip.ids(args.ids.iter().map(|id| id.trim()));
    }
    let counted = client.skip(&args.name, &skip).await?;
    report(&counted, if skip.dry_run { "Would skip" } else { "Skipped" }, json)
}
