//! `penstock restore`

use std::fs::File;
use std::path::PathBuf;

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::stopped_folder::{StoppedFolder, describe};

/// Fill an empty data folder from a backup
#[derive(clap::Args)]
#[command(after_help = "Example:
  penstock restore monday.backup --data /var/lib/penstock --key-file /etc/penstock/master.key

It needs the master key that was in use when the backup was taken.")]
pub struct Args {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    target: StoppedFolder,
}

pub fn run(args: Args) -> Outcome {
    let place = format!("cannot restore {}", args.file.display());
    let file = File::open(&args.file).map_err(|error| Failure::new(error).at(&place))?;
    let size = file.metadata().ok().map(|file| file.len());
    let progress = output::progress(size, "{wide_bar} {bytes} of {total_bytes}");
    let contents = args.target.folder().restore(progress.wrap_read(file));
    progress.finish_and_clear();
    let contents = describe(contents.map_err(|error| Failure::new(error).at(&place))?);
    output::line(format_args!("Restored {contents} to {}.", args.target.data.display()))?;
    if args.target.key_file.is_some() {
        output::line("Serve it with the same --key-file.")?;
    }
    Ok(())
}
