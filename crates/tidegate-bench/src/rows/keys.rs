//! The library on few, many and skewed keys, and while its table grows.

use std::{hash::RandomState, time::Instant};

use futures_util::FutureExt;
use tidegate::{Engine, Limiter, Policy};

use super::in_process::{BURST, CALLS, RATE, arrivals, governor, string_keys, time_threads};
use crate::{
    Result,
    figure::Figure,
    paired::{Pair, paired},
};

const ROUNDS: usize = 5;
const MILLION: usize = 1_000_000;

type Admits = Box<dyn Fn(&String) -> bool + Sync>;
type Maker = fn() -> Result<Admits>;

const OURS: [(&str, Maker); 2] = [("`Limiter`", limiter), ("`Engine`, one rule", engine)];

pub fn run() -> Result<Vec<Figure>> {
    let keys = string_keys('k', 10 * MILLION);
    let skewed = [0, 1].map(|seed| skewed(&keys[..MILLION], seed));
    let mut figures = Vec::new();
    for (work, keys, streams) in [
        ("1,000 keys", &keys[..1_000], &[arrivals(&keys[..1_000], 0)][..]),
        ("10 million keys", &keys, &[evenly(&keys)]),
        ("1 million keys, skewed", &keys[..MILLION], &skewed[..1]),
        ("1 million keys, skewed, two threads", &keys[..MILLION], &skewed),
    ] {
        let peer = peer()?;
        let peers_pause = longest_call(keys, &peer)?;
        for (name, make) in OURS {
            let ours = make()?;
            let pause = longest_call(keys, &ours)?;
            let time = |admits| time_threads(streams, admits);
            let pair = paired(ROUNDS, || time(&ours), || time(&peer))?;
            figures.push(Figure::beside(format!("{name}, {work}"), "governor", pair, "ns"));
            if keys.len() > MILLION {
                let pair = Pair { ours: pause, peer: peers_pause, ratio: peers_pause / pause };
                let work = format!("{name}, the slowest call on the way to {work}");
                figures.push(Figure::beside(work, "governor", pair, "ms"));
            }
        }
    }
    Ok(figures)
}

fn peer() -> Result<Admits> {
    let peer = governor::<String, RandomState>();
    Ok(Box::new(move |key| peer.check_key(key).is_ok()))
}

fn limiter() -> Result<Admits> {
    let limiter = Limiter::builder(RATE.parse()?).burst(BURST.into()).build()?;
    Ok(Box::new(move |key| limiter.check(key).is_ok()))
}

fn engine() -> Result<Admits> {
    let rule = format!("{{key: user, rate: {RATE}, burst: {BURST}}}");
    let policy = format!("attributes: {{user: {{}}}}\nlimits: {{per_user: {rule}}}");
    let opening = Engine::builder(Policy::from_yaml(&policy)?).in_memory().open();
    let engine = opening.now_or_never().ok_or("an engine in memory opens at once")??;
    Ok(Box::new(move |key| {
        engine.check([("user", key)]).now_or_never().is_some_and(|decision| decision.is_ok())
    }))
}

fn evenly(keys: &[String]) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(0);
    (0..CALLS).map(|_| keys[random.usize(..keys.len())].clone()).collect()
}

/// Zipf's law: the key of rank n comes 1/n as often as the first.
fn skewed(keys: &[String], seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..CALLS).map(|_| keys[(keys.len() as f64).powf(random.f64()) as usize - 1].clone()).collect()
}

/// Shows `admits` every key once, and gives the slowest call in milliseconds.
fn longest_call(keys: &[String], admits: &Admits) -> Result<f64> {
    keys.iter().try_fold(0.0, |longest: f64, key| {
        let started = Instant::now();
        match admits(key) {
            true => Ok(longest.max(started.elapsed().as_secs_f64() * 1e3)),
            false => Err("a new key was refused".into()),
        }
    })
}
