//! `penstock export`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use penstock_client::Manifest;

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::manifest::to_toml;
use crate::output;

/// Write the present topics and subscriptions as a file for `apply`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock export bus.toml
  penstock export | penstock apply - --dry-run --exit-code

It has what the token may inspect. Signing secrets and webhooks' header values are left out.")]
pub struct Args {
    /// The file to write, or - for stdout. One that exists is replaced only by a complete export
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Outcome {
    let is_stdout = args.file == Path::new("-");
    if !is_stdout && args.file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Failure::usage(format!("{} is not a regular file", args.file.display())));
    }
    args.connection.run(async |client| {
        let manifest = client.export().await?;
        warn(&manifest);
        let text = to_toml(&manifest);
        if is_stdout {
            return output::line(text.trim_end());
        }
        save(&text, &args.file).map_err(|error| Failure::new(error).at(args.file.display()))?;
        output::line(format_args!("Saved the settings to {}.", args.file.display()))
    })
}

fn warn(manifest: &Manifest) {
    if *manifest == Manifest::default() {
        output::warn("there is no topic or subscription that this token may inspect");
    }
    let mut subscriptions = manifest.subscriptions.values();
    if subscriptions.any(|it| it.webhook.is_some() || it.notify_url.is_some()) {
        output::warn(
            "URLs are written in full; if one holds a secret, put a variable in its place",
        );
    }
}

fn save(text: &str, file: &Path) -> io::Result<()> {
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new().prefix(".penstock-export-").tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    if let Ok(earlier) = file.metadata() {
        draft.as_file().set_permissions(earlier.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(file).map(drop).map_err(|error| error.error)
}
