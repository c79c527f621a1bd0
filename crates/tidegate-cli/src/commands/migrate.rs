use std::path::PathBuf;

use serde_json::json;
use tidegate::Policy;

use crate::{
    DEFAULT_POLICY,
    outcome::{Outcome, Status},
    output::Format,
};

/// Carry the data folder's quotas, grants, usage and bans into Redis, while no server is running
#[derive(clap::Args)]
pub struct Args {
    /// A policy whose `store` has both the folder and the Redis
    #[arg(default_value = DEFAULT_POLICY)]
    policy: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Outcome {
    let policy = Policy::from_file(&args.policy)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (records, folder) = (runtime.block_on(tidegate::migrate(&policy))?, &policy.store.path);
    args.format.print(&json!({"folder": folder, "records": records}), |_| {
        format!("Copied {records} records from {} into Redis.", folder.display())
    })?;
    Ok(Status::Fine)
}
