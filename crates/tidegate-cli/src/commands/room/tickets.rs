use std::{collections::HashSet, path::PathBuf};

use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidegate::admin::Booking;
use tidegate_server::admin::inert;

use crate::{
    outcome::Failure,
    output::{self, Format},
    remote::Remote,
};

/// Keeps a call under the admin API's limit on size.
const BYTES_IN_A_CALL: usize = 48 << 10;

/// Issue tickets in advance, each with its own entry time, and print them as CSV
#[derive(clap::Args)]
pub struct Args {
    room: String,
    /// A CSV file with a header row, in the order of entry. A holder who is listed again gets no second ticket
    holders: PathBuf,
    /// The window that the entry times are spread over, such as 30min
    #[arg(long, value_name = "DURATION")]
    over: String,
    /// The first entry time, such as 2027-03-01T10:00:00+08:00 [default: when the room opens, or now]
    #[arg(long, value_name = "TIME")]
    from: Option<Timestamp>,
    /// How long after its entry time a ticket can be used [default: 1h]
    #[arg(long, value_name = "DURATION")]
    valid_for: Option<String>,
    /// The column for each attribute of the room's key [default: their names, or `name` if it has none]
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize, Deserialize)]
struct Tickets<T> {
    tickets: Vec<T>,
}

#[derive(Serialize)]
struct Issued {
    holder: Vec<String>,
    #[serde(flatten)]
    booking: Booking,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let room = super::status(&args.remote, &args.room)?;
    let columns = [args.column.clone(), room.key].into_iter().find(|names| !names.is_empty());
    let columns = columns.unwrap_or_else(|| vec!["name".into()]);
    let mut holders = tidegate_policy::read_rows(&args.holders, &columns).map_err(|cause| {
        let hint = if cause.contains("column") { "; `--column` names another" } else { "" };
        Failure::new(format!("{}: {cause}{hint}", args.holders.display()))
    })?;
    let mut listed = HashSet::new();
    holders.retain(|holder| listed.insert(holder.clone()));
    if holders.is_empty() {
        return Err(Failure::new(format!("{} lists nobody", args.holders.display())));
    }

    let (mut bookings, mut from) = (Vec::<Booking>::new(), args.from.map(|from| from.to_string()));
    while bookings.len() < holders.len() {
        let call = json!({
            "holders": part_of(&holders[bookings.len()..]), "part": [bookings.len(), holders.len()],
            "from": from, "over": args.over, "valid_for": args.valid_for,
        });
        let Tickets { tickets } =
            args.remote.call(Method::POST, &format!("rooms/{}/tickets", args.room), call)?;
        let first: &Booking =
            tickets.first().ok_or_else(|| Failure::new("no ticket was issued"))?;
        from.get_or_insert_with(|| first.enters_at.clone());
        bookings.extend(tickets);
    }
    let issued =
        holders.into_iter().zip(bookings).map(|(holder, booking)| Issued { holder, booking });
    let issued = Tickets { tickets: issued.collect() };
    match args.format.json {
        true => output::print(serde_json::to_string_pretty(&issued)?)?,
        false => output::print(as_csv(&columns, &issued.tickets)?)?,
    }
    Ok(())
}

/// As many of the first holders as one call takes, and at least one.
fn part_of(holders: &[Vec<String>]) -> &[Vec<String>] {
    let mut bytes = 0;
    let fitting = holders.iter().take_while(|holder| {
        bytes += json!(holder).to_string().len() + 1;
        bytes <= BYTES_IN_A_CALL
    });
    &holders[..fitting.count().max(1)]
}

fn as_csv(columns: &[String], issued: &[Issued]) -> Result<String, Failure> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(String::as_str).chain([
        "enters_at",
        "expires_at",
        "ticket",
    ]))?;
    for Issued { holder, booking: Booking { ticket, enters_at, expires_at, .. } } in issued {
        let own = [enters_at, expires_at, ticket].map(String::clone);
        writer.write_record(holder.iter().map(|value| inert(value)).chain(own))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
