//! `penstock cancel`.

use crate::connection::Connection;
use crate::failure::Outcome;
use crate::output::{self, printable};

/// Cancel a delayed message that is not yet due, for every subscription
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock cancel ID")]
pub struct Args {
    /// The message's id, as `publish` printed it
    id: String,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| {
        let id = args.id.trim();
        client.cancel(id).await?;
        output::line(printable(&format!("Cancelled {id}.")))
    })
}
