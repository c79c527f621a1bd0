//! `GET /v1/usage/QUOTA`, streamed, so that a million rows need not be in memory.

use axum::{
    body::Body,
    extract::{Path, Query},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use serde_json::json;
use tidegate::admin::{AdminError, UsageExport, UsageRow};
use utoipa::ToSchema;

use super::{
    call::{Failed, Operator, invalid},
    spreadsheet,
};

/// Rows are sorted this many at a time.
const SORTED: usize = 100_000;

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what is streamed")]
pub(super) struct Usage {
    quota: String,
    /// The names of the key's attributes.
    key: Vec<String>,
    rows: Vec<UsageRow>,
}

/// Export what each key used, by period
#[utoipa::path(get, path = "/v1/usage/{quota}", operation_id = "usage", params(
    ("quota" = String, Path),
    ("period" = Option<String>, Query, example = "2027-02", description = "The year, month, day or hour in which the periods start, or `all`. The default is each key's current period, or every period of a key that is named whole"),
    ("format" = Option<String>, Query, description = "`json`, the default, or `csv`"),
    ("key.NAME" = Option<String>, Query, description = "A value of one of the key's attributes, to see only the keys that have it"),
), responses(
    (status = 200, description = "If the store fails on the way, the body breaks off", content((Usage = "application/json"), (String = "text/csv"))),
))]
pub(super) async fn export(
    Operator(admin): Operator,
    Path(quota): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Failed> {
    let (mut period, mut is_csv, mut subject) = (None, false, Vec::new());
    for (name, value) in query.iter().map(|(name, value)| (name.as_str(), value.as_str())) {
        match (name, name.strip_prefix("key.")) {
            ("period", _) => period = Some(value),
            ("format", _) if matches!(value, "json" | "csv") => is_csv = value == "csv",
            (_, Some(attribute)) => subject.push((attribute, value)),
            _ => {
                return Err(invalid(
                    "the parameters are `period`, `format` (`json` or `csv`) and `key.NAME`",
                ));
            }
        }
    }
    let export = admin.usage(&quota, period, &subject).await?;
    let columns = export.columns().to_vec();
    let (content_type, head, tail) = match is_csv {
        true => ("text/csv; charset=utf-8", spreadsheet::header(&columns), ""),
        false => (
            "application/json",
            format!(r#"{{"quota":{},"key":{},"rows":["#, json!(quota), json!(columns)).into(),
            "]}",
        ),
    };
    let mut is_first = true;
    let rows = stream::try_unfold(export, next_batch).map_ok(move |rows| {
        if is_csv {
            return spreadsheet::rows(&columns, &rows);
        }
        let mut bytes = Vec::new();
        for row in rows {
            bytes.extend((!std::mem::take(&mut is_first)).then_some(b','));
            serde_json::to_writer(&mut bytes, &row).expect("it is plain data");
        }
        bytes
    });
    let body = stream::iter([Ok(head)]).chain(rows).chain(stream::iter([Ok(tail.into())]));
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response())
}

async fn next_batch(
    mut export: UsageExport,
) -> Result<Option<(Vec<UsageRow>, UsageExport)>, AdminError> {
    let mut rows = Vec::new();
    while rows.len() < SORTED
        && let Some(page) = export.next_page().await?
    {
        rows.extend(page);
    }
    UsageRow::sort(&mut rows, export.columns());
    Ok((!rows.is_empty()).then_some((rows, export)))
}
