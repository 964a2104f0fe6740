//! `penstock topic erase`.

use penstock_client::{Client, Erase};

use crate::counts::report;
use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("chosen").required(true).args(["ids", "key"]))]
pub struct Args {
    /// The topic's name, which may be that of a deleted one
    name: String,
    /// The messages' ids; or choose them by --key
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Those with this key
    #[arg(long)]
    key: Option<String>,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(client: &Client, args: Args, json: bool) -> Outcome {
    let erase = match args.key {
        Some(key) => Erase::default().key(key),
        None => Erase::default().ids(args.ids.iter().map(|id| id.trim())),
    };
    let counted = client.erase(&args.name, &erase.dry_run(args.dry_run)).await?;
    report(&counted, if args.dry_run { "Would erase" } else { "Erased" }, json)
}
