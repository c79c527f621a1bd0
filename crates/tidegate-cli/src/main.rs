//! The `tidegate` command.

mod commands;
mod outcome;
mod output;
mod remote;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Admission control: rate limits, quotas, overload protection and waiting rooms.
#[derive(Parser)]
#[command(name = "tidegate", version, after_help = EXIT_STATUSES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const DEFAULT_POLICY: &str = "tidegate.yaml";
const EXIT_STATUSES: &str = "Exit status: 0 fine, 1 a finding or a failure, 2 a wrong call.";

fn main() -> ExitCode {
    outcome::exit(Cli::parse().command.run())
}
