//! Sending batches one after another, and saying exactly how far that got.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::ProgressBar;
use penstock_client::{Client, Published};
use serde::Serialize;

use super::Args;
use super::queue::{Batch, Queue};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::Signals;
use crate::units::{format_count, messages};

/// Long enough to ride out a restart of the server.
const RETRY_FOR: Duration = Duration::from_secs(30);

/// Publishes what arrives in the queue. `total` is known for a file.
pub async fn send(
    client: &Client,
    args: &Args,
    input_name: &str,
    queue: &Queue,
    total: Option<u64>,
) -> Outcome {
    let template = match total {
        Some(_) => "Publishing {wide_bar} {human_pos}/{human_len}, {eta} left",
        None => "Published {human_pos}",
    };
    let mut sender = Sender {
        client: client.retry_for(RETRY_FOR),
        args,
        input_name,
        bar: output::progress(total, template),
        last: None,
        published: 0,
        duplicates: 0,
        in_doubt: 0,
    };
    let outcome = sender.send_all(queue).await;
    sender.bar.finish_and_clear();
    match outcome {
        Ok(()) => sender.summarise(),
        Err(failure) => Err(sender.with_counts(failure)),
    }
}

pub fn show_single(published: &Published, json: bool) -> Outcome {
    if json {
        return output::json(published);
    }
    if published.duplicate {
        output::status("This idempotency key was seen before, so nothing new was stored.");
    }
    output::line(&published.id)
}

struct Sender<'a> {
    client: Client,
    args: &'a Args,
    input_name: &'a str,
    bar: ProgressBar,
    /// The last message that was confirmed, and its line.
    last: Option<(u64, Published)>,
    published: u64,
    /// How many of those published had been stored before.
    duplicates: u64,
    /// How many were sent after those with no sure answer.
    in_doubt: usize,
}

#[derive(Serialize)]
struct Confirmation<'a> {
    line: u64,
    #[serde(flatten)]
    published: &'a Published,
}

impl Sender<'_> {
    async fn send_all(&mut self, queue: &Queue) -> Outcome {
        let mut signals = Signals::listen()?;
        let interrupted = || Failure::new("interrupted");
        loop {
            let batch = tokio::select! {
                biased;
                () = signals.next() => return Err(interrupted()),
                batch = queue.take() => batch,
            };
            // One signal lets the batch be confirmed, so that the count is exact; two do not.
            let mut is_stopping = false;
            let twice = async {
                signals.next().await;
                is_stopping = true;
                signals.next().await;
            };
            tokio::select! {
                sent = self.send_batch(&batch) => sent?,
                () = twice => return Err(interrupted()),
            }
            match batch.end {
                Some(end) => return end.map_err(|failure| failure.at(self.input_name)),
                None if is_stopping => return Err(interrupted()),
                None => {}
            }
        }
    }

    async fn send_batch(&mut self, batch: &Batch) -> Outcome {
        self.in_doubt = batch.messages.len();
        let partly = match self.client.publish_all(&self.args.topic, &batch.messages).await {
            Ok(published) => {
                self.in_doubt = 0;
                return self.record(&batch.lines, &published);
            }
            Err(partly) => partly,
        };
        self.in_doubt = partly.in_doubt;
        self.record(&batch.lines, &partly.published)?;
        let failure = Failure::from(partly.error);
        Err(match partly.refused {
            Some(index) => failure.on_line(batch.lines[index]).at(self.input_name),
            None => failure,
        })
    }

    fn record(&mut self, lines: &[u64], published: &[Published]) -> Outcome {
        let confirmed = || lines.iter().copied().zip(published);
        if let Some((line, last)) = confirmed().next_back() {
            self.last = Some((line, last.clone()));
        }
        self.published += published.len() as u64;
        self.duplicates += published.iter().filter(|one| one.duplicate).count() as u64;
        self.bar.set_position(self.published);
        if !self.args.json {
            return Ok(());
        }
        let mut text = String::new();
        for (line, published) in confirmed() {
            text += &output::json_line(&Confirmation { line, published })?;
            text.push('\n');
        }
        match self.bar.suspend(|| io::stdout().write_all(text.as_bytes())) {
            // The job is to publish, whether or not anyone still reads the confirmations.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.map_err(output::write_failure),
        }
    }

    fn summarise(&self) -> Outcome {
        if let (1, Some((_, only)), false) = (self.published, &self.last, self.args.json) {
            return show_single(only, false);
        }
        if self.published == 0 {
            output::warn(format_args!("{} holds no messages", self.input_name));
        }
        let mut summary = format!("Published {} to {}", messages(self.published), self.args.topic);
        if self.duplicates > 0 {
            summary += &format!("; {} had been stored before", format_count(self.duplicates));
        }
        output::status(summary + ".");
        Ok(())
    }

    fn with_counts(&self, failure: Failure) -> Failure {
        let failure = failure.note(match &self.last {
            Some((line, _)) => {
                format!("Published {} before that, up to line {line}.", messages(self.published))
            }
            None if self.in_doubt > 0 => "Nothing was confirmed.".to_owned(),
            None => "Nothing was published.".to_owned(),
        });
        if self.in_doubt == 0 {
            return failure;
        }
        failure.note(format!(
            "The next {} may or may not have been stored. With --idempotency-key or \
             --idempotency-key-field, a publish is safe to repeat.",
            messages(self.in_doubt as u64)
        ))
    }
}
