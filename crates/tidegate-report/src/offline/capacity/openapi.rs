//! The writing endpoints of an API, and the limits that cover them.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use tidegate_policy::{AttrId, PathPattern, Policy};

use super::{
    Finding,
    index::Index,
    region::{Fact, Region},
    target::is_shadowed,
};

const WRITING: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];

/// One method on one path.
#[derive(Debug, Serialize)]
pub struct Endpoint {
    /// `POST`, `PUT`, `PATCH` or `DELETE`.
    pub method: &'static str,
    /// The path, with the server's own prefix.
    pub path: String,
    /// The enforced limits that every request to it meets.
    pub limits: Vec<String>,
}

pub(super) fn endpoints(
    policy: &Policy,
    document: &Value,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Endpoint>, String> {
    let is_description = document.get("openapi").or(document.get("swagger")).is_some();
    let paths = (document["paths"].as_object().filter(|_| is_description))
        .ok_or("it is not an OpenAPI description: it needs `openapi` or `swagger`, and `paths`")?;
    let rules = Index::of(policy.rule_set.ids().iter().map(|id| &policy.rule(*id).matcher));
    let mut endpoints = Vec::new();
    for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
        let item = match item["$ref"].as_str() {
            None => item,
            Some(reference) => (reference.strip_prefix('#').and_then(|it| document.pointer(it)))
                .ok_or_else(|| {
                    format!("{path} is in {reference}; bundle the description into one file")
                })?,
        };
        for method in WRITING {
            let Some(operation) = item.get(method.to_ascii_lowercase()) else { continue };
            for server in servers(document, item, operation) {
                let (endpoint, finding) = judge(policy, &rules, method, &server, path)?;
                endpoints.push(endpoint);
                findings.extend(finding);
            }
        }
    }
    Ok(endpoints)
}

/// Where an operation is served.
#[derive(PartialEq)]
struct Server {
    /// Each name that this prefix is served under.
    hosts: Vec<String>,
    prefix: String,
}

fn servers(document: &Value, item: &Value, operation: &Value) -> Vec<Server> {
    let listed = [operation, item, document]
        .into_iter()
        .find_map(|level| level["servers"].as_array().filter(|servers| !servers.is_empty()));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let urls = match listed {
        Some(servers) => {
            servers.iter().map(|it| with_defaults(text(&it["url"]), &it["variables"])).collect()
        }
        None => vec![format!("//{}{}", text(&document["host"]), text(&document["basePath"]))],
    };
    let mut servers = Vec::<Server>::new();
    for url in urls {
        let (host, prefix) = match url.split_once("//") {
            Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", url.trim_start_matches('.')),
        };
        let host = host.split(':').next().unwrap_or_default().to_ascii_lowercase();
        let prefix =
            prefix.split('/').filter(|it| !it.is_empty()).map(|it| format!("/{it}")).collect();
        match servers.iter_mut().find(|server| server.prefix == prefix) {
            Some(server) => server.hosts.push(host),
            None => servers.push(Server { hosts: vec![host], prefix }),
        }
    }
    servers
}

fn with_defaults(url: String, variables: &Value) -> String {
    variables.as_object().into_iter().flatten().fold(url, |url, (name, variable)| {
        url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or_default())
    })
}

fn judge(
    policy: &Policy,
    rules: &Index<'_>,
    method: &'static str,
    server: &Server,
    path: &str,
) -> Result<(Endpoint, Option<Finding>), String> {
    let path = format!("{}{path}", server.prefix);
    let pattern = pattern(&path).map_err(|cause| format!("{path}: {cause}"))?;
    let regions: Vec<_> = (server.hosts.iter())
        .map(|host| {
            let host = (!host.is_empty()).then_some(Fact::Text(AttrId::HOST, host));
            Region::with(
                [Fact::Path(&pattern), Fact::Text(AttrId::METHOD, method)]
                    .into_iter()
                    .chain(host)
                    .collect(),
            )
        })
        .collect();
    let is_exempt =
        regions.iter().all(|it| it.is_within_any(policy.exempt.any_of().unwrap_or_default()));
    // An exception for some callers leaves the endpoint covered; one for the endpoint does not.
    let places = BTreeSet::from_iter(regions.iter().flat_map(|it| rules.around(it).into_owned()));
    let candidates = places.into_iter().map(|place| policy.rule(policy.rule_set.ids()[place]));
    let matching = candidates.filter(|rule| {
        let meets = |it: &Region<'_>| {
            it.is_matched_by(&rule.matcher) && !it.is_within_any(rule.matcher.unless())
        };
        rule.limit().is_some() && !is_exempt && regions.iter().any(meets)
    });
    let (shadowed, enforced): (Vec<_>, Vec<_>) =
        matching.partition(|rule| is_shadowed(rule.fields()));
    let finding = enforced.is_empty().then(|| {
        let message = match shadowed.first() {
            _ if is_exempt => "this writing endpoint is exempt from every limit".to_owned(),
            Some(rule) => format!("only `{}` covers it, which is not fully enforced", rule.name),
            None => "no limit covers this writing endpoint".to_owned(),
        };
        let help = format!("add a limit with `match: {{method: {method}, path: \"{pattern}\"}}`");
        Finding::error("uncovered_endpoint", format!("{method} {path}"), message, help)
    });
    let limits = enforced.iter().map(|rule| rule.name.to_string()).collect();
    Ok((Endpoint { method, path, limits }, finding))
}

/// The template as a pattern. A segment that no pattern can spell becomes any segment.
fn pattern(template: &str) -> Result<PathPattern, String> {
    let path = template.split(['?', '#']).next().unwrap_or_default();
    let segments = path.split('/').map(|segment| {
        let is_spelled =
            !segment.contains('*') && format!("/{segment}").parse::<PathPattern>().is_ok();
        if is_spelled { segment } else { "{any}" }
    });
    segments.collect::<Vec<_>>().join("/").parse()
}
