//! `penstock sub resend`.

use penstock_client::{Client, ErrorKind, Resend};

use crate::counts::report;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The subscription's name
    name: String,
    /// The messages' ids: up to 100
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(client: &Client, args: Args, json: bool) -> Outcome {
    let resend = Resend::new(args.ids.iter().map(|id| id.trim())).dry_run(args.dry_run);
    let hint = "check the name and the ids; a message must be retained, and must have matched it";
    let counted = client.resend(&args.name, &resend).await;
    let counted = counted.map_err(Failure::hinting(ErrorKind::NotFound, hint))?;
    report(&counted, if resend.dry_run { "Would resend" } else { "Resent" }, json)
}
