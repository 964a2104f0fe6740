//! The `penstock` command.

mod commands;
mod failure;
mod output;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// A durable, ordered event bus.
#[derive(Parser)]
#[command(name = "penstock", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = r#"Examples:
  penstock serve
  penstock topic create orders
  penstock sub create billing --topics orders
  penstock publish orders '{"id": 7}'
  penstock consume billing"#;

fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
