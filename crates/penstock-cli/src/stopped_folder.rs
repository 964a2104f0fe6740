//! The flags of every command that works on the data folder of a stopped server.

use std::path::PathBuf;

use penstock::{Contents, DataFolder};

#[derive(clap::Args)]
pub struct StoppedFolder {
    /// The data folder, which no server may be using
    #[arg(long, env = "PENSTOCK_DATA", value_name = "DIR", default_value = "penstock-data")]
    pub data: PathBuf,
    /// A file with the master key [default: master.key in the data folder]
    #[arg(long, env = "PENSTOCK_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

impl StoppedFolder {
    pub fn folder(&self) -> DataFolder {
        self.key_file.iter().fold(DataFolder::new(&self.data), DataFolder::key_file)
    }
}

/// Such as "1 topic and 20 messages".
pub fn describe(contents: Contents) -> String {
    let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    format!("{} and {}", count(contents.topics, "topic"), count(contents.messages, "message"))
}
