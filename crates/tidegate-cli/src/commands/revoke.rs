use reqwest::Method;
use serde_json::json;
use tidegate::admin::Revocation;

use crate::{
    outcome::{Outcome, Status},
    output::Format,
    remote::{Remote, Subject, spell},
};

/// Take a grant back, as far as it is unspent
#[derive(clap::Args)]
pub struct Args {
    quota: String,
    #[command(flatten)]
    subject: Subject,
    /// The grant's id. A repeat takes nothing more
    #[arg(long, required_unless_present = "amount")]
    id: Option<String>,
    /// How much to take back, if not all of the grant or if it had no id
    #[arg(long, value_name = "N")]
    amount: Option<u64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> Outcome {
    let call = json!({"quota": args.quota, "attributes": args.subject.to_map()?, "amount": args.amount, "id": args.id});
    let revocation: Revocation = args.remote.call(Method::POST, "grants/revoke", call)?;
    args.format.print(
        &revocation,
        |Revocation { quota, attributes, amount, taken, replayed, balance, .. }| {
            let what = format!("{taken} of {quota} from {}", spell(attributes));
            let done = match amount - taken {
                _ if *replayed => format!("Took nothing: an earlier call took back {what}"),
                0 => format!("Took back {what}"),
                rest => format!("Took back {what}, which had no more unspent: {rest} short"),
            };
            format!("{done}. Unspent grants: {balance}.")
        },
    )?;
    Ok(Status::Fine)
}
