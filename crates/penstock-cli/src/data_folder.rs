//! The data folder: its usual names, and the flags of the commands that work on a stopped one.

use std::path::{Path, PathBuf};

use penstock::{Contents, DataFolder, Database};

use crate::failure::{Failure, Outcome};
use crate::shared_store::SharedStore;

pub const DEFAULT_DATA: &str = "penstock-data";
pub const TOKEN_FILE: &str = "admin.token";

#[derive(clap::Args)]
pub struct StoppedFolder {
    /// The data folder, which no server may be using
    #[arg(long, env = "PENSTOCK_DATA", value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
    /// A file with the master key [default: master.key in the data folder]
    #[arg(long, env = "PENSTOCK_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

impl StoppedFolder {
    /// The database to work on in place of the folder. Either may come from a forgotten variable, so
    /// neither wins over the other.
    pub fn database(&self, shared: &SharedStore) -> Outcome<Option<Database>> {
        if shared.postgres.is_some() && self.data != Path::new(DEFAULT_DATA) {
            return Err(Failure::usage("--data and --postgres name two different buses")
                .hint("give one of them, and unset PENSTOCK_DATA or PENSTOCK_POSTGRES"));
        }
        shared.database(self.key_file.as_ref())
    }

    pub fn folder(&self) -> DataFolder {
        self.key_file.iter().fold(DataFolder::new(&self.data), DataFolder::key_file)
    }
}

/// Such as "1 topic and 20 messages".
pub fn describe(contents: Contents) -> String {
    let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    format!("{} and {}", count(contents.topics, "topic"), count(contents.messages, "message"))
}
