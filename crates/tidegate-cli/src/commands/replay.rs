use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;
use tidegate::Policy;
use tidegate_report::{
    figures::{count, counted},
    offline::{
        logs::LogOptions,
        replay::{Replay, Report},
    },
    pages,
};

use crate::{
    DEFAULT_POLICY,
    outcome::{Failure, Outcome, Status},
    output::{
        Format,
        diagnosis::{self, lines, section},
    },
};

/// Show what a policy would have done to the traffic in access logs
///
/// Common and combined logs, JSON lines (nginx, Caddy, Traefik, Envoy), and the logs of Envoy, HAProxy
/// and AWS load balancers are recognised. They may be gzipped and in any order. No store is touched.
#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    policy: PathBuf,
    /// The logs; with none, or with -, standard input
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Also write the report, with plots, to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// An nginx log_format: its text, or the whole directive
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// Read an attribute, or time, from this JSON field or nginx variable
    #[arg(long = "field", value_name = "ATTRIBUTE=FIELD", value_parser = field)]
    fields: Vec<(String, String)>,
    /// The zone of times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    timezone: Option<TimeZone>,
    #[command(flatten)]
    format: Format,
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    let (name, field) =
        text.split_once('=').ok_or("write ATTRIBUTE=FIELD, such as user=auth.subject")?;
    Ok((name.into(), field.into()))
}

pub fn run(mut args: Args) -> Outcome {
    if is_named_like_a_log(&args.policy) {
        let log = args.policy.display();
        let call = format!("tidegate replay {DEFAULT_POLICY} {log}");
        return Err(Failure::wrong_call(format!("name the policy before the logs: `{call}`")));
    }
    if args.logs.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Failure::wrong_call("name a log, or pipe one in"));
        }
        args.logs.push("-".into());
    }
    if let Some(html) = &args.html
        && args.logs.iter().chain([&args.policy]).any(|input| is_same_file(input, html))
    {
        return Err(Failure::wrong_call(format!("--html would overwrite {}", html.display())));
    }
    let mut options = LogOptions::default();
    (options.log_format, options.fields, options.timezone) =
        (args.log_format, args.fields, args.timezone);
    let mut replay =
        Replay::new(Policy::from_file(&args.policy)?, &options).map_err(Failure::wrong_call)?;

    let progress = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    progress.set_style(ProgressStyle::with_template("{msg} {bytes}")?);
    for log in &args.logs {
        let name = log.display().to_string();
        progress.set_message(format!("reading {name}"));
        if name == "-" {
            replay.read("standard input", progress.wrap_read(io::stdin().lock()))?;
        } else {
            let file = File::open(log)
                .map_err(|cause| Failure::new(format!("cannot read {name}: {cause}")))?;
            replay.read(&name, progress.wrap_read(file))?;
        }
    }
    progress.set_message("deciding");
    let report = replay.run()?;
    drop(progress);

    args.format.print(&report, text)?;
    if report.diagnosis.requests == 0 {
        return Err(Failure::new(
            "the logs hold no request; for a format of your own, give --log-format",
        ));
    }
    if let Some(html) = &args.html {
        let logs = match &args.logs[..] {
            [only] => file_name(only),
            several => counted(several.len() as u64, "log"),
        };
        let page = pages::replay(&report, &format!("{} on {logs}", file_name(&args.policy)));
        fs::write(html, page)
            .map_err(|cause| Failure::new(format!("cannot write {}: {cause}", html.display())))?;
    }
    Ok(Status::Fine)
}

/// `access.log`, `access.log.2.gz` and the like.
fn is_named_like_a_log(path: &Path) -> bool {
    let name = file_name(path);
    let ending = name.split('.').skip(1).filter(|it| it.parse::<u64>().is_err()).last();
    matches!(ending, Some("log" | "gz" | "jsonl"))
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    left.canonicalize().is_ok_and(|left| right.canonicalize().is_ok_and(|right| left == right))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

fn text(report: &Report) -> String {
    let (requests, skipped) =
        (counted(report.diagnosis.requests, "request"), counted(report.skipped_lines, "line"));
    let (span, figures) = match report.from.zip(report.to) {
        Some((from, to)) => {
            let notes = section("Notes", &lines(report.notes.clone()));
            (
                format!(" from {from} to {to} UTC"),
                diagnosis::render(&report.diagnosis, &report.timeline) + &notes,
            )
        }
        None => Default::default(),
    };
    let examples = report.skipped.iter().flat_map(|it| {
        [format!("{}: {}", count(it.lines), it.reason), format!("  {}: {}", it.at, it.example)]
    });
    format!(
        "{requests}{span}, {skipped} skipped\n{figures}{}",
        section("Skipped lines", &lines(examples))
    )
}
