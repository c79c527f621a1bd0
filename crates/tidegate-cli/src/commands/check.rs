use std::path::PathBuf;

use serde::Serialize;
use tidegate::{Engine, Policy};
use tidegate_report::offline::capacity::{Finding, Review, Severity};

use crate::{
    DEFAULT_POLICY,
    outcome::{Failure, Outcome, Status},
    output::{self, Format},
};

/// Validate a policy, derive safe thresholds from its `capacity`, and hold its worst case against them
#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(default_value = DEFAULT_POLICY)]
    policy: PathBuf,
    /// List the writing endpoints of this OpenAPI description that no limit covers
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    #[serde(flatten)]
    review: Review,
}

pub fn run(args: Args) -> Outcome {
    let review = match Policy::from_file(&args.policy) {
        Ok(policy) => review(policy, &args)?,
        Err(error) if args.format.json => {
            Review { findings: vec![(&error).into()], ..Review::default() }
        }
        Err(error) => return Err(error.into()),
    };
    let ok =
        if args.strict { review.findings.is_empty() } else { review.count(Severity::Error) == 0 };
    args.format
        .print(&Report { ok, review }, |it| output::review::text(&it.review, &args.policy))?;
    Ok(if ok { Status::Fine } else { Status::Finding })
}

fn review(policy: Policy, args: &Args) -> Result<Review, Failure> {
    let mut review = Review::of(&policy);
    if let Some(path) = &args.openapi {
        (review.add_endpoints(&policy, &tidegate_policy::read_document(path)?))
            .map_err(|cause| Failure::new(format!("{}: {cause}", path.display())))?;
    }
    let certificates = tidegate_server::check_certificates(&policy).err();
    let certificates = certificates.map(|it| Finding::invalid("tls", it, "correct that file"));
    // Only an engine reads a room's page and the keys of tokens. Without requests, it calls nobody.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let opened = runtime.block_on(Engine::builder(policy).in_memory().open());
    let unusable = opened.as_ref().err().map(Finding::from).into_iter().chain(certificates);
    review.findings.splice(..0, unusable);
    Ok(review)
}
