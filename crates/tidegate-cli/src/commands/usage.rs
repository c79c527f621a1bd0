use std::io::{Write, stdout};

use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use tidegate::admin::UsageRow;

use crate::{
    outcome::{Failure, Outcome, Status},
    output::{self, Format},
    remote::{Remote, Subject, spell},
};

/// Show what each key used of a quota, or every period of one key
#[derive(clap::Args)]
pub struct Args {
    quota: String,
    #[command(flatten)]
    subject: Subject,
    /// The periods that start in this year, month, day or hour, such as 2027-02; or `all` [default: the current one; for a whole key, all]
    #[arg(long)]
    period: Option<String>,
    /// Print CSV, safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Usage {
    rows: Vec<UsageRow>,
}

pub fn run(args: Args) -> Outcome {
    if args.csv || args.format.json {
        fetch(&args, &mut stdout().lock())?;
        if args.format.json {
            output::print("")?;
        }
        return Ok(Status::Fine);
    }
    let mut json = Vec::new();
    fetch(&args, &mut json)?;
    let Usage { rows } = serde_json::from_slice(&json)?;
    let cells = |row: &UsageRow| {
        let numbers = [
            row.limit + row.carried,
            row.used,
            row.from_grants,
            row.overage,
            row.held,
            row.refused,
        ];
        [spell(&row.key), row.period_start.clone()]
            .into_iter()
            .chain(numbers.map(|number| number.to_string()))
    };
    let header =
        ["key", "period from", "allowance", "used", "from grants", "overage", "held", "refused"];
    output::print(if rows.is_empty() {
        "Nothing was used.".into()
    } else {
        output::table(&header, rows.iter().map(cells))
    })?;
    Ok(Status::Fine)
}

fn fetch(args: &Args, out: &mut impl Write) -> Result<(), Failure> {
    let mut query: Vec<_> = args
        .subject
        .to_map()?
        .into_iter()
        .map(|(name, value)| (format!("key.{name}"), value))
        .collect();
    query.extend(args.period.as_deref().map(|period| ("period".into(), period)));
    query.extend(args.csv.then(|| ("format".into(), "csv")));
    args.remote.stream(Method::GET, &["usage", &args.quota], &query, Value::Null, out)
}
