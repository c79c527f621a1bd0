//! Holds the Lua to the gauges of `tidegate-core`: the same history gives the same turns, receipts,
//! readings and state, to the microsecond and the bit.

use std::time::{Duration, SystemTime};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use tidegate_core::{
    LONGEST,
    meter::{MeterOptions, Turn},
    units::Rate,
};
use tidegate_testbed::Server;

use super::*;
use crate::{
    Clock, ManualClock,
    store::{
        Secret,
        redis::{Redis, tests::settings},
    },
};

const START: Duration = Duration::from_secs(1_798_761_600);

/// Costs and times are in thousandths of the burst and of the period, so that they suit any meter.
#[derive(Debug, Clone)]
enum Event {
    Ask { cost: u64, held_back: u64, spends: bool },
    Pass(u64),
    Refund { which: usize, cost: u64 },
    Charge(u64),
    Change(usize),
}

fn event() -> impl Strategy<Value = Event> {
    let cost = || prop_oneof![4 => 0..3u64, 3 => 0..400u64, 1 => 900..1_100u64];
    let held_back = prop_oneof![3 => Just(0), 1 => 0..500u64];
    prop_oneof![
        10 => (cost(), held_back, prop::bool::weighted(0.9))
            .prop_map(|(cost, held_back, spends)| Event::Ask { cost, held_back, spends }),
        5 => prop_oneof![0..20u64, 0..700u64, 0..3_000u64].prop_map(Event::Pass),
        2 => (0..6usize, cost()).prop_map(|(which, cost)| Event::Refund { which, cost }),
        1 => cost().prop_map(Event::Charge),
        1 => (0..3usize).prop_map(Event::Change),
    ]
}

fn meter(algorithm: Algorithm) -> impl Strategy<Value = Meter> {
    let count = prop_oneof![1..12u64, 1..100_000u64, 1..100_000_000_000_000u64];
    let period = prop_oneof![1_000..3_000_000u64, 1_000_000..40_000_000_000_000u64];
    let share = || prop::option::of(1..3_000u64);
    let numbers =
        (count, period, share(), share(), share(), prop::option::weighted(0.2, 1..100u64));
    numbers.prop_filter_map("not a limit", move |(count, period, burst, wait, warm_up, slowed)| {
        let span = |share| Duration::from_micros(part(period, share));
        let options = MeterOptions {
            burst: burst.filter(|_| algorithm.is_bucket()).map(|it| part(count, it).max(1)),
            max_wait: wait.map(span),
            warm_up: warm_up.filter(|_| algorithm.is_bucket()).map(span),
        };
        let rate = Rate::new(count, Duration::from_micros(period)).ok()?;
        let meter = Meter::new(algorithm, rate, options).ok()?;
        Some(slowed.map_or(meter, |percent| meter.slowed(percent as f64 / 100.0, 1)))
    })
}

fn part(whole: u64, thousandths: u64) -> u64 {
    (u128::from(whole) * u128::from(thousandths)).div_ceil(1_000) as u64
}

struct Bench {
    redis: Redis,
    clock: ManualClock,
}

impl Bench {
    async fn replay<G: Gauge>(
        &self,
        meters: &[Meter],
        events: &[Event],
    ) -> Result<(), TestCaseError> {
        self.clock.set(SystemTime::UNIX_EPOCH + START);
        let key = Key::new(0, Family::Limit, [fastrand::u64(..)]);
        let (mut gauge, mut meter, mut receipts) = (None::<G>, &meters[0], Vec::new());
        for event in events {
            let (now, numbers) = (Clock::from(&self.clock).now(), Numbers::of_rate(meter));
            let period = meter.rate().period_micros();
            // Like a table, the store makes no key for what charges nothing.
            let mut state = gauge.clone().unwrap_or_default();
            let mut is_kept = gauge.is_some();
            match *event {
                Event::Pass(time) => self.clock.advance(Duration::from_micros(part(period, time))),
                Event::Change(which) => meter = &meters[which],
                Event::Charge(cost) => {
                    let cost = part(meter.burst(), cost);
                    state.catch_up(meter, now);
                    state.charge(meter, cost, Turn::at(now));
                    is_kept = true;
                    self.redis.limits.submit(charge(key, &numbers, cost)).await.unwrap();
                }
                Event::Refund { which, cost } => {
                    let Some(&receipt) = receipts.iter().rev().nth(which) else { continue };
                    let cost = part(meter.burst(), cost);
                    state.catch_up(meter, now);
                    state.refund(meter, cost, receipt, now);
                    self.redis.limits.submit(refund(key, &numbers, cost, receipt)).await.unwrap();
                }
                Event::Ask { cost, held_back, spends } => {
                    let (cost, held_back) = (part(meter.burst(), cost), part(period, held_back));
                    let patience = meter.never(cost).is_none().then_some(meter.max_wait());
                    let question =
                        Question { key, spare: None, role: Role::Binds, cost, patience, numbers };
                    let step = decide([&question].into_iter(), spends, held_back);
                    let (reply, _) = self.redis.limits.submit(step).await.unwrap();
                    let finding = findings(&reply).next().unwrap();

                    let turn = meter.turn(&mut state, cost, now, meter.max_wait());
                    if patience.is_some() {
                        prop_assert_eq!(finding.turn, state.earliest(meter, cost, now));
                    }
                    let receipt = turn.ok().filter(|_| spends).map(|own| {
                        state.charge(
                            meter,
                            cost,
                            Turn { now, own, departure: own.max(now + held_back) },
                        )
                    });
                    prop_assert_eq!(finding.receipt, receipt);
                    prop_assert_eq!(
                        finding.reading(meter, now),
                        (state.reading(meter, now), state.rests_at())
                    );
                    if meter.algorithm() != Algorithm::SlidingLog {
                        prop_assert_eq!(
                            finding.words(meter.algorithm()).to_vec(),
                            state.to_words()
                        );
                    }
                    is_kept |= receipt.is_some();
                    receipts.extend(receipt);
                }
            }
            prop_assume!(now < START.as_micros() as u64 + LONGEST / 2);
            gauge = is_kept.then_some(state);
        }
        Ok(())
    }
}

fn agrees_on(server: &Server, cases: u32) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let clock = ManualClock::default();
    let open = Redis::open(settings(&server.url()), Secret::random(), None, Some((&clock).into()));
    let bench = Bench { redis: runtime.block_on(open).unwrap(), clock };
    for algorithm in Algorithm::ALL {
        let rng_seed = RngSeed::Fixed(4);
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let history =
            (prop::collection::vec(meter(algorithm), 3), prop::collection::vec(event(), 1..60));
        let outcome = TestRunner::new(config).run(&history, |(meters, events)| {
            runtime.block_on(async {
                match algorithm {
                    Algorithm::SlidingLog => bench.replay::<Log>(&meters, &events).await,
                    _ if algorithm.is_bucket() => bench.replay::<Bucket>(&meters, &events).await,
                    _ => bench.replay::<Window>(&meters, &events).await,
                }
            })
        });
        outcome.unwrap_or_else(|failure| panic!("{algorithm}: {failure}"));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn lua_on_redis_agrees_with_the_gauges() {
    agrees_on(&Server::start(), 150);
}

#[test]
#[ignore = "needs valkey-server"]
fn lua_on_valkey_agrees_with_the_gauges() {
    agrees_on(&Server::start_valkey(), 30);
}
