//! The rows, one file each.

mod doors;
mod engine;
mod game;
mod gateway;
mod in_process;
mod keys;
mod layer;
mod limiter;
mod monitor;
mod policy;
mod probe;
mod quota;
mod replay;
mod room;

use std::{path::Path, time::Instant};

use crate::{
    Result,
    figure::{Figure, HEADING},
    page, process,
};

type Row = fn() -> Result<Vec<Figure>>;
type Child = fn(&[String]) -> Result<()>;

const ROWS: &[(&str, Row)] = &[
    // In the order of the performance page.
    ("limiter", limiter::run),
    ("engine", engine::run),
    ("keys", keys::run),
    ("layer", layer::run),
    ("policy", policy::run),
    ("gateway", gateway::beside_nginx),
    ("gateway-haproxy", gateway::beside_haproxy),
    ("gateway-envoy", gateway::beside_envoy),
    ("gateway-traefik", gateway::beside_traefik),
    ("check", doors::check::run),
    ("envoy", doors::envoy::run),
    ("resp", doors::resp::run),
    ("tail", gateway::tail::run),
    ("wide", gateway::features::run),
    ("wide-traffic", gateway::traffic::run),
    ("wide-loading", gateway::loading::run),
    ("monitor", monitor::run),
    ("replay", replay::run),
    ("probe", probe::run),
    ("fleet", doors::fleet::run),
    ("quota", quota::beside_redis),
    ("quota-keys", quota::keys::run),
    ("room", room::on_the_ledger),
    ("room-redis", room::on_redis),
    ("game", game::run),
];

const CHILDREN: &[(&str, Child)] = &[
    // What rows run in a process of its own, to measure it alone.
    ("limiter-memory", limiter::print_bytes_per_key),
];

pub fn names() -> Vec<&'static str> {
    ROWS.iter().map(|(name, _)| *name).collect()
}

/// A row that fails keeps its earlier results in `page`, and does not stop the others.
pub fn run(chosen: &[String], page: Option<&Path>) -> Result<()> {
    process::raise_open_file_limit()?;
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name);
    let mut failed = Vec::new();
    for (name, row) in ROWS.iter().filter(|(name, _)| is_chosen(name)) {
        let began = Instant::now();
        match row() {
            Ok(figures) => {
                let lines: Vec<_> = figures.iter().map(Figure::to_string).collect();
                let table = format!("{HEADING}\n{}", lines.join("\n"));
                println!("{name}, in {} s:\n\n{table}\n", began.elapsed().as_secs());
                page.map_or(Ok(()), |page| page::record(page, name, &table))?;
            }
            Err(error) => {
                eprintln!("{name}: {error}\n");
                failed.push(*name);
            }
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("{} failed", failed.join(", ")).into()) }
}

pub fn run_child(name: &str, arguments: &[String]) -> Result<()> {
    let (_, child) = CHILDREN.iter().find(|(known, _)| *known == name).ok_or("no such child")?;
    child(arguments)
}
