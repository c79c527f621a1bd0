//! One file for each command, with its `Args` and its `run`.

mod backup;
mod ban;
mod check;
mod completions;
mod explain;
mod grant;
mod init;
mod inspect;
mod migrate;
mod mode;
mod overrides;
mod probe;
mod replay;
mod reset;
mod restore;
mod revoke;
mod room;
mod schema;
mod serve;
mod status;
mod unban;
mod usage;

use crate::outcome::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Args),
    Serve(serve::Args),
    Check(check::Args),
    Explain(explain::Args),
    Probe(probe::Args),
    Replay(replay::Args),
    Status(status::Args),
    Inspect(inspect::Args),
    Ban(ban::Args),
    Unban(unban::Args),
    Mode(mode::Args),
    Grant(grant::Args),
    Revoke(revoke::Args),
    Usage(usage::Args),
    Override(overrides::Args),
    Reset(reset::Args),
    Room(room::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Migrate(migrate::Args),
    /// Print the JSON Schema of the policy file, for editors
    Schema,
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Init(args) => init::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Check(args) => check::run(args),
            Self::Probe(args) => probe::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Status(args) => status::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Ban(args) => ban::run(args),
            Self::Unban(args) => unban::run(args),
            Self::Mode(args) => mode::run(args),
            Self::Grant(args) => grant::run(args),
            Self::Revoke(args) => revoke::run(args),
            Self::Usage(args) => usage::run(args),
            Self::Override(args) => overrides::run(args),
            Self::Reset(args) => reset::run(args),
            Self::Room(args) => room::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Restore(args) => restore::run(args),
            Self::Migrate(args) => migrate::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Schema => schema::run(),
            Self::Completions(args) => completions::run(args),
        }
    }
}
