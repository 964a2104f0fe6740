//! Running the user's command for one message.

use std::ffi::OsString;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_client::Delivery;
use penstock_core::limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStderr;

use super::Args;
use crate::failure::{Failure, Outcome};
use crate::output;

/// Our own variables that a command inherits. The others are secrets, or another message's.
const INHERITED: [&str; 4] = ["PENSTOCK_URL", "PENSTOCK_DATA", "PENSTOCK_CA", "PENSTOCK_PIN"];
/// How long stderr may stay open after the command ends: a child of its own may have it.
const STDERR_GRACE: Duration = Duration::from_millis(250);

pub struct Command {
    program: OsString,
    arguments: Vec<OsString>,
    subscription: String,
    whole_message: bool,
    withheld: Vec<OsString>,
}

pub enum Verdict {
    Succeeded,
    Failed { status: ExitStatus, reason: String },
}

impl Command {
    /// The command, if one was given.
    pub fn new(args: &Args) -> Option<Self> {
        let (program, arguments) = args.command.split_first()?;
        let is_withheld = |name: &OsString| {
            name.to_str()
                .is_some_and(|name| name.starts_with("PENSTOCK_") && !INHERITED.contains(&name))
        };
        Some(Self {
            program: program.clone(),
            arguments: arguments.to_vec(),
            subscription: args.subscription.clone(),
            whole_message: args.json,
            withheld: std::env::vars_os().map(|(name, _)| name).filter(is_withheld).collect(),
        })
    }

    /// An error means that the command could not be run, which is no fault of the message.
    pub async fn run(&self, delivery: &Delivery) -> Outcome<Verdict> {
        let input = match self.whole_message {
            true => (output::json_line(delivery)? + "\n").into_bytes(),
            false => delivery.message.payload().to_vec(),
        };
        let mut child = self.prepare(delivery)?.spawn().map_err(|error| {
            Failure::new(format!("cannot run {}: {error}", self.program.display()))
                .note("The message was given back, at no cost in attempts.")
                .hint("the command runs with no shell; for one, write -- sh -c '...'")
        })?;
        let stdin = child.stdin.take();
        let feeding = tokio::spawn(async move {
            // A command need not read its input.
            stdin?.write_all(&input).await.ok()
        });
        let tail = Arc::new(Mutex::new(Vec::new()));
        let relaying = child.stderr.take().map(|stderr| tokio::spawn(relay(stderr, tail.clone())));
        let status = child.wait().await.map_err(|error| Failure::new(error).at("cannot wait"))?;
        feeding.abort();
        if let Some(relaying) = relaying {
            let _ = tokio::time::timeout(STDERR_GRACE, relaying).await;
        }
        if status.success() {
            return Ok(Verdict::Succeeded);
        }
        let reason =
            ending(&tail.lock()).unwrap_or_else(|| format!("the command ended with {status}"));
        Ok(Verdict::Failed { status, reason })
    }

    fn prepare(&self, delivery: &Delivery) -> Outcome<tokio::process::Command> {
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // Out of reach of a terminal's Ctrl-C, so that it can finish.
        #[cfg(unix)]
        command.process_group(0);
        for name in &self.withheld {
            command.env_remove(name);
        }
        let mut set = |name: &str, value: &str| {
            // No variable can hold a NUL.
            command.env(format!("PENSTOCK_{name}"), value.replace('\0', "\u{fffd}"));
        };
        let message = &delivery.message;
        set("SUBSCRIPTION", &self.subscription);
        set("MESSAGE_ID", &message.id);
        set("TOPIC", &message.topic);
        set("PARTITION", &message.partition.to_string());
        set("SEQUENCE", &message.sequence.to_string());
        set("KEY", message.key.as_deref().unwrap_or_default());
        set("EVENT_TYPE", message.event_type.as_deref().unwrap_or_default());
        set("CONTENT_TYPE", &message.content_type);
        set("PUBLISHED_AT", &message.published_at.to_string());
        set("TRACE_ID", &message.trace_id);
        set("ATTEMPT", &delivery.attempt.to_string());
        set("REPLAY", &delivery.replay.to_string());
        set("HEADERS", &output::json_line(&message.headers)?);
        for (name, value) in &message.headers {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            set(&format!("HEADER_{}", name.to_ascii_uppercase()), value);
        }
        if let Some(traceparent) = &message.traceparent {
            // The name that OpenTelemetry's SDKs read.
            command.env("TRACEPARENT", traceparent);
        } else {
            command.env_remove("TRACEPARENT");
        }
        Ok(command)
    }
}

/// Passes a command's stderr on to ours, and keeps its end.
async fn relay(mut from: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let (mut to, mut buffer) = (tokio::io::stderr(), vec![0; 64 << 10]);
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        {
            let mut tail = tail.lock();
            tail.extend_from_slice(&buffer[..count]);
            let excess = tail.len().saturating_sub(2 * limits::REASON_BYTES);
            tail.drain(..excess);
        }
        // The command must not stall or fail because our stderr is closed.
        let _ = to.write_all(&buffer[..count]).await;
        let _ = to.flush().await;
    }
}

/// As much of the end of some output as the server keeps of a reason.
fn ending(output: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(output);
    let text = text.trim();
    let start = text.ceil_char_boundary(text.len().saturating_sub(limits::REASON_BYTES));
    (!text.is_empty()).then(|| text[start..].to_owned())
}
