//! `penstock consume`.

mod command;
mod leases;
mod printer;
mod puller;
mod runs;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use penstock_client::{Client, ErrorKind};

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::Signals;
use command::Command;
use leases::Leases;
use puller::{Handler, Puller};

/// Print a subscription's messages, or run a command for each
///
/// With no command, each payload is printed on one line, and acked once it is written.
///
/// A command is run with no shell. It gets the payload on stdin, and the rest in
/// PENSTOCK_MESSAGE_ID, PENSTOCK_KEY, PENSTOCK_EVENT_TYPE, PENSTOCK_ATTEMPT, PENSTOCK_HEADER_NAME,
/// PENSTOCK_RESULTS and other variables. Exit code 0 acks the message; any other is a failed attempt, with the end
/// of stderr as its reason.
///
/// Ctrl-C or SIGTERM finishes the work in hand, then stops; a second stops at once.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock consume audit --count 10 --json
  penstock consume charge --concurrency 4 -- python3 charge.py")]
pub struct Args {
    /// The subscription to consume
    subscription: String,
    /// Stop after this many deliveries; the exit code is 1 if any failed
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print the whole message as JSON, or give that to the command
    #[arg(long)]
    json: bool,
    /// How many commands may run at once; one key's messages never do
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    concurrency: u16,
    /// The exit code by which the command makes a dead letter at once
    #[arg(long, value_name = "CODE", requires = "command")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    reject_code: Option<u8>,
    /// Take the JSON on the command's stdout as the result that dependents get
    #[arg(long, requires = "command")]
    result: bool,
    /// The command to run for each message, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| consume(&client, &args).await)
}

async fn consume(client: &Client, args: &Args) -> Outcome {
    let ack_timeout = inspect(client, &args.subscription).await?;
    let mut signals = Signals::listen()?;
    let leases = Arc::new(Leases::new(client, &args.subscription));
    let handler = match Command::new(args) {
        Some(command) => {
            Handler::Run(Arc::new(runs::Runner::new(command)), args.concurrency.into())
        }
        None => Handler::Print(crate::message_lines::Format::new(args.json)),
    };
    let twice = async {
        signals.next().await;
        leases.stop();
        if !leases.is_empty() {
            output::status("Finishing the messages in hand; another signal stops at once.");
        }
        signals.next().await;
    };
    // Dropping the puller ends its jobs, and kills their commands.
    let outcome = tokio::select! {
        outcome = Puller::new(leases.clone(), handler, args.count).run() => outcome,
        () = twice => Err(Failure::new("stopped before the messages in hand were finished")),
        never = leases.keep_alive(ack_timeout) => match never {},
    };
    leases.release_all().await;
    outcome
}

/// Says what would make the wait a long one, and returns the ack timeout if the token may see it.
async fn inspect(client: &Client, name: &str) -> Outcome<Option<Duration>> {
    let sub = match client.subscription(name).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => return Ok(None),
        sub => sub?,
    };
    sub.warnings.iter().for_each(output::warn);
    if sub.paused {
        output::warn(format_args!("{name} is paused; `penstock sub resume {name}` resumes it"));
    } else if sub.stats.backlog == 0 && io::stderr().is_terminal() {
        output::status(format_args!("Waiting for messages on {name}; Ctrl-C stops."));
    }
    Ok(Some(sub.settings.ack_timeout))
}
