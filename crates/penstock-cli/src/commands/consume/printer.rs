//! Printing messages, and acking those that were written whole.

use std::fs::File;
use std::io::{self, Write};

use penstock_client::{Delivery, Verdict};

use crate::failure::{Failure, Outcome};
use crate::message_lines::Format;
use crate::output;

pub async fn print(format: Format, deliveries: Vec<Delivery>) -> (Vec<Verdict>, Outcome) {
    // On its own thread, so that signals are heard while a slow reader keeps the pipe full.
    let writing = tokio::task::spawn_blocking(move || write_lines(format, &deliveries));
    let (written, outcome) = writing.await.unwrap_or_else(|error| (0, Err(Failure::new(error))));
    (vec![Verdict::Ack(None); written], outcome)
}

/// Returns how many lines were written whole, and why no more were.
fn write_lines(format: Format, deliveries: &[Delivery]) -> (usize, Outcome) {
    let (mut text, mut line_ends) = (Vec::new(), Vec::with_capacity(deliveries.len()));
    for delivery in deliveries {
        if let Err(failure) = format.append(&delivery.message, delivery, &mut text) {
            return (0, Err(failure));
        }
        line_ends.push(text.len());
    }
    let mut written = 0;
    let outcome = write_counting(&text, &mut written).map_err(output::write_failure);
    (line_ends.partition_point(|end| *end <= written), outcome)
}

fn write_counting(text: &[u8], written: &mut usize) -> io::Result<()> {
    let mut stdout = unbuffered_stdout()?;
    while *written < text.len() {
        match stdout.write(&text[*written..]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            count => *written += count?,
        }
    }
    Ok(())
}

/// The buffer of `Stdout` hides how much of a write that failed got through.
fn unbuffered_stdout() -> io::Result<File> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    handle.map(File::from)
}
