use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use crate::{
    DEFAULT_POLICY,
    outcome::{Failure, Outcome, Status},
    output,
};

const STARTER: &str = include_str!("starter.yaml");

/// Write a commented starter policy
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or `-` to print it
    #[arg(default_value = DEFAULT_POLICY)]
    policy: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(Args { policy, force }: Args) -> Outcome {
    if policy.as_os_str() == "-" {
        output::print(STARTER)?;
        return Ok(Status::Fine);
    }
    let name = policy.display();
    let file = if force { File::create(&policy) } else { File::create_new(&policy) };
    file.and_then(|mut file| file.write_all(STARTER.as_bytes())).map_err(|error| {
        Failure::new(match error.kind() {
            ErrorKind::AlreadyExists => format!("{name} exists; name another file, or add --force"),
            _ => format!("cannot write {name}: {error}"),
        })
    })?;
    output::print(format!("Wrote {name}. Run it with:\n\n  tidegate serve {name}"))?;
    Ok(Status::Fine)
}
