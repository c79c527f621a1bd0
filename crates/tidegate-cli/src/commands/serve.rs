use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use tidegate_policy::{
    Policy,
    builder::{Limit, Service, Settings},
};
use tidegate_server::{Error, Source, run as serve};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    DEFAULT_POLICY,
    outcome::{Failure, Outcome, Status},
};

/// Run the server, from a policy file or from flags alone
///
/// The policy and the files it names reload when they change, and on SIGHUP. SIGTERM and Ctrl-C let
/// requests in progress finish first.
#[derive(clap::Args)]
pub struct Args {
    /// The policy file [default: tidegate.yaml]
    #[arg(conflicts_with = "Flags")]
    policy: Option<PathBuf>,
    /// How the log on standard error is written
    #[arg(long, value_enum, default_value_t, env = "TIDEGATE_LOG_FORMAT", value_name = "FORMAT")]
    log_format: LogFormat,
    /// The least that is logged: debug, info, warn, error or off
    #[arg(long, default_value = "info", env = "TIDEGATE_LOG_LEVEL", value_name = "LEVEL")]
    log_level: LevelFilter,
    #[command(flatten, next_help_heading = "Without a policy file")]
    flags: Option<Flags>,
}

#[derive(clap::Args)]
#[group(requires_all = ["backend", "rate"])]
struct Flags {
    /// Where admitted requests go; repeat it for several
    #[arg(long, value_name = "URL")]
    backend: Vec<String>,
    /// The limit for each key, such as 100/s
    #[arg(long)]
    rate: Option<String>,
    /// What to count by, such as header.x-api-key; repeat it for a pair [default: ip]
    #[arg(long, value_name = "ATTRIBUTE", value_delimiter = ',')]
    key: Vec<String>,
    /// `shadow` counts what would be refused, and refuses nothing [default: enforce]
    #[arg(long)]
    mode: Option<String>,
    /// The gateway's address [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The address of the dashboard and the metrics [default: 127.0.0.1:8601, or a free port]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}

pub fn run(args: Args) -> Outcome {
    start_log(args.log_format, args.log_level);
    let is_collected =
        matches!(args.log_format, LogFormat::Json) && args.log_level != LevelFilter::OFF;
    serve_as_told(args).map_err(|failure| if is_collected { failure.logged() } else { failure })
}

fn serve_as_told(args: Args) -> Outcome {
    match (args.flags, args.policy) {
        (Some(flags), _) => flags.serve()?,
        (None, Some(path)) => serve(Source::File(path))?,
        (None, None) if std::fs::exists(DEFAULT_POLICY)? => {
            serve(Source::File(DEFAULT_POLICY.into()))?
        }
        (None, None) => {
            return Err(Failure::wrong_call(format!(
                "there is no {DEFAULT_POLICY} here; write one with `tidegate init`, name a policy, \
                 or give `--backend URL --rate 100/s`"
            )));
        }
    }
    Ok(Status::Fine)
}

impl Flags {
    fn serve(&self) -> Result<(), Failure> {
        let mut outcome = serve(self.policy(self.admin.as_deref())?);
        // Nobody asked for that port, so it is no reason not to start.
        if matches!((&outcome, &self.admin), (Err(Error::Listen { door, .. }), None) if door == "admin")
        {
            outcome = serve(self.policy(Some("127.0.0.1:0"))?);
        }
        outcome.map_err(|error| match error {
            Error::Listen { door, address, cause } => {
                let flag = if door == "admin" { "--admin" } else { "--listen" };
                Failure::new(format!(
                    "cannot listen on {address}: {cause}; choose another with {flag}"
                ))
            }
            error => error.into(),
        })
    }

    fn policy(&self, admin: Option<&str>) -> Result<Source, Failure> {
        let key = if self.key.is_empty() { vec!["ip".to_owned()] } else { self.key.clone() };
        let mut policy = Policy::builder()
            .mode(self.mode.as_deref().unwrap_or("enforce"))
            .limit("rate", Limit::rate(self.rate.clone().unwrap_or_default()).key(key))
            .service("backend", Service::new().backends(self.backend.clone()))
            .set("api", "off");
        for (door, address) in [("gateway", self.listen.as_deref()), ("admin", admin)] {
            if let Some(address) = address {
                policy = policy.set(door, Settings::new().set("listen", address));
            }
        }
        let policy = policy.build().map_err(|error| {
            let help = error.help().map(|help| format!("; {help}")).unwrap_or_default();
            Failure::wrong_call(format!("{}{help}", error.cause()))
        })?;
        Ok(Source::Fixed(Box::new(policy)))
    }
}

fn start_log(format: LogFormat, level: LevelFilter) {
    // Libraries log whole frames at debug level, credentials included.
    let ours =
        Targets::new().with_target("tidegate", level).with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    // A log that cannot be written must not take the server with it.
    let lines = lines.log_internal_errors(false);
    let log = tracing_subscriber::registry().with(ours);
    match format {
        LogFormat::Text if io::stderr().is_terminal() => log.with(lines).init(),
        LogFormat::Text => log.with(lines.with_ansi(false)).init(),
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
    }
}
