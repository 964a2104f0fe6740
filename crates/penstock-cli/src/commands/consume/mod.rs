//! `penstock consume`.

mod command;
mod printer;
mod progress;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use penstock_client::{Client, Delivery, ErrorKind, HandlerError, Tuning, Verdict, WorkerError};

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::message_lines::Format;
use crate::output;
use crate::signals::Signals;
use command::{Command, Ending};
use progress::Progress;

const PRINT_BATCH: usize = 1000;
/// A lease outlives a restart of the server, so its ack is worth trying for as long as one takes.
const ACK_PATIENCE: Duration = Duration::from_secs(60);
/// How long a second signal waits to give the messages in hand back.
const RELEASE_PATIENCE: Duration = Duration::from_secs(3);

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
    inspect(client, &args.subscription).await?;
    let mut signals = Signals::listen()?;
    let progress = Arc::new(Progress::default());
    let command = Command::new(args).map(Arc::new);
    let format = Format::new(args.json);

    let noticing = Arc::clone(&progress);
    let tuning = Tuning {
        count: args.count,
        whole_pulls: command.is_none().then_some(PRINT_BATCH),
        ack_patience: Some(ACK_PATIENCE),
        trims_json: true,
        on_notice: Some(Box::new(move |notice| noticing.notice(&notice))),
    };
    let handling = Arc::clone(&progress);
    let worker = client.tuned_worker(&args.subscription, tuning, move |deliveries| {
        let command = command.clone();
        Arc::clone(&handling).handle(async move {
            match command {
                Some(command) => run_command(&command, &deliveries[0]).await,
                None => printer::print(format, deliveries).await,
            }
        })
    });
    let worker = worker.concurrency(args.concurrency.into()).stop_timeout(Duration::MAX);

    let twice = async {
        signals.next().await;
        if progress.stop() {
            output::status("Finishing the messages in hand; another signal stops at once.");
        }
        signals.next().await;
        progress.cut_short();
        tokio::time::sleep(RELEASE_PATIENCE).await;
    };
    let ended = tokio::select! {
        ended = worker.run_until(Arc::clone(&progress).stopping()) => ended,
        () = twice => Ok(()),
    };
    match ended {
        Ok(()) => progress.outcome(args.count),
        Err(WorkerError::Failed(error)) => Err(error.into()),
        Err(error) => Err(Failure::new(error)),
    }
}

async fn run_command(command: &Command, delivery: &Delivery) -> (Vec<Verdict>, Outcome) {
    let verdict = match command.run(delivery).await {
        Ok(Ending::Succeeded(result)) => Verdict::Ack(result),
        Ok(Ending::Failed { summary, reason, is_final }) => {
            let Delivery { message, attempt, .. } = delivery;
            let sequel = if is_final { "; it is now a dead letter" } else { "" };
            output::warn(format_args!(
                "attempt {attempt} at {} failed: {summary}{sequel}",
                message.id
            ));
            Verdict::Nack(if is_final { HandlerError::reject(reason) } else { reason.into() })
        }
        Err(failure) => return (Vec::new(), Err(failure)),
    };
    (vec![verdict], Ok(()))
}

/// Says what would make the wait a long one, if the token may see that.
async fn inspect(client: &Client, name: &str) -> Outcome {
    let sub = match client.subscription(name).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => return Ok(()),
        sub => sub?,
    };
    sub.warnings.iter().for_each(output::warn);
    if sub.paused {
        output::warn(format_args!("{name} is paused; `penstock sub resume {name}` resumes it"));
    } else if sub.stats.backlog == 0 && io::stderr().is_terminal() {
        output::status(format_args!("Waiting for messages on {name}; Ctrl-C stops."));
    }
    Ok(())
}
