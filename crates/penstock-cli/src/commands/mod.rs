//! A file per command. Each has its `Args` and a blocking `run`, and picks its own runtime.

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Outcome {
        match self {}
    }
}
