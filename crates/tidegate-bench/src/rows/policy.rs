//! Loading a policy from its file, beside loading one a tenth the size.
//!
//! Each rule has a method, a path, a key and an override. Each row of the table has a key and two
//! columns that are looked up. The time is for one rule or row, so 1x is linear.

use std::{fmt::Write, fs, path::PathBuf, time::Instant};

use tempfile::TempDir;
use tidegate_policy::{Lookup, Policy, Source, Table};

use crate::{Result, figure::Figure, paired::paired};

const ROUNDS: usize = 5;
const ATTRIBUTES: &str = "attributes:
  api_key: {from: header.x-api-key}
  tenant: {lookup: {file: customers.csv, by: api_key}}
  plan: {lookup: {file: customers.csv, by: api_key}}
limits:
";

struct Sample {
    _folder: TempDir,
    path: PathBuf,
    rules: usize,
    rows: usize,
}

pub fn run() -> Result<Vec<Figure>> {
    let (many, few) = (Sample::new(1_000, 1)?, Sample::new(100, 1)?);
    let rules = paired(ROUNDS, || Ok(many.nanoseconds()? / 1e6), || Ok(few.nanoseconds()? / 1e5))?;
    let (long, short) = (Sample::new(1, 1_000_000)?, Sample::new(1, 100_000)?);
    let rows = paired(ROUNDS, || Ok(long.nanoseconds()? / 1e6), || Ok(short.nanoseconds()? / 1e5))?;
    Ok(vec![
        Figure::multiple("Loading 1,000 rules, each", "of 100", rules, "µs", None),
        Figure::multiple("Loading a table of 1 million rows, each", "of 100,000", rows, "ns", None),
    ])
}

impl Sample {
    fn new(rules: usize, rows: usize) -> Result<Self> {
        let (mut yaml, mut table) = (ATTRIBUTES.to_owned(), "api_key,tenant,plan\n".to_owned());
        for n in 0..rules {
            let overrides = "overrides: [{match: {plan: plan-0}, rate: 500/s}]";
            let matching = format!("match: {{method: POST, path: /v1/r{n}/*}}");
            writeln!(yaml, "  r{n}: {{{matching}, key: tenant, rate: 50/s, {overrides}}}")?;
        }
        for n in 0..rows {
            writeln!(table, "key-{n:020},tenant-{},plan-{}", n / 4, n % 3)?;
        }
        let folder = TempDir::new()?;
        let path = folder.path().join("tidegate.yaml");
        fs::write(&path, yaml)?;
        fs::write(folder.path().join("customers.csv"), table)?;
        Ok(Self { _folder: folder, path, rules, rows })
    }

    fn nanoseconds(&self) -> Result<f64> {
        let began = Instant::now();
        let policy = Policy::from_file(&self.path)?;
        let elapsed = began.elapsed();
        let last = self.rows - 1;
        let tenant = match policy.attributes.named("tenant").map(|it| &it.source) {
            Some(Source::Lookup(Lookup { table: Table::File(column), .. })) => {
                column.get(&format!("key-{last:020}"))
            }
            _ => None,
        };
        if policy.rules.len() != self.rules || tenant != Some(&format!("tenant-{}", last / 4)) {
            return Err("the policy lost a rule or a row".into());
        }
        Ok(elapsed.as_nanos() as f64)
    }
}
