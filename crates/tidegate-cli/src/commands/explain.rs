use std::path::PathBuf;

use tidegate::Policy;
use tidegate_report::offline::explain::{ExplainError, Question, explain};

use crate::{
    DEFAULT_POLICY,
    outcome::{Failure, Outcome, Status},
    output::{self, Format},
};

/// Show which rules meet a request, and with which numbers
#[derive(clap::Args)]
#[command(override_usage = "tidegate explain [OPTIONS] [POLICY] [NAME=VALUE]...")]
pub struct Args {
    /// The policy file, unless it is tidegate.yaml; then attributes, such as path=/orders ip=203.0.113.7
    #[arg(value_name = "NAME=VALUE")]
    words: Vec<String>,
    /// What the request says it costs
    #[arg(long)]
    cost: Option<u64>,
    /// Make it a call to this downstream
    #[arg(long, value_name = "NAME")]
    downstream: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(Args { words, cost, downstream, format }: Args) -> Outcome {
    let mut words = words.into_iter().peekable();
    let file = words.next_if(|word| !word.contains('=') || PathBuf::from(word).is_file());
    let pair = |word: String| match word.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => {
            Err(Failure::wrong_call(format!("write `{word}` as NAME=VALUE, such as path=/orders")))
        }
    };
    let question =
        Question { attributes: words.map(pair).collect::<Result<_, _>>()?, cost, downstream };
    let policy = Policy::from_file(file.as_deref().unwrap_or(DEFAULT_POLICY))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let explanation = runtime.block_on(explain(policy, question)).map_err(|error| match error {
        ExplainError::Question(message) => Failure::wrong_call(message),
        error => error.into(),
    })?;
    format.print(&explanation, output::explanation::text)?;
    Ok(Status::Fine)
}
