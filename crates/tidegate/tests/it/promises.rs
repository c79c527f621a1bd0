//! What holds for any stack of rules, of any algorithm, under any traffic.

use std::time::Duration;

use futures_util::FutureExt;
use proptest::{collection::vec, prelude::*, sample::select};
use tidegate::{Algorithm, Request, Retry};
use tidegate_policy::{Allowance, Door};

use crate::rig::{Rig, limits, ms, on_tokio_time, seeded, user};

#[derive(Debug, Clone, Copy)]
struct Arrival {
    gap_ms: u64,
    user: &'static str,
    cost: u64,
}

/// What a client is told: its wait and standing, or its scope and retry time.
type Answer = Result<(Duration, Option<(&'static str, u64)>), (&'static str, Retry)>;

prop_compose! {
    /// The fields of a rate limit.
    fn any_rate()(
        algorithm in select(&Algorithm::ALL),
        count in 1..8u64,
        period_ms in 200..4_000u64,
        burst in proptest::option::of(1..8u64),
        max_wait_ms in prop_oneof![Just(0), 1..3_000u64],
        key in select(&["", "key: user, "]),
    ) -> String {
        let burst = burst.filter(|_| algorithm.is_bucket()).map(|burst| format!(", burst: {burst}"));
        let burst = burst.unwrap_or_default();
        format!("{key}algorithm: {algorithm}, rate: {count}/{period_ms}ms, max_wait: {max_wait_ms}ms{burst}")
    }
}

fn named(prefix: &str, rules: &[String]) -> String {
    rules.iter().enumerate().map(|(n, fields)| format!("{prefix}{n}: {{{fields}}}, ")).collect()
}

fn any_stack() -> impl Strategy<Value = String> {
    vec(any_rate(), 1..4).prop_map(|rules| named("r", &rules))
}

fn any_traffic(most_cost: u64) -> impl Strategy<Value = Vec<Arrival>> {
    let gap = prop_oneof![5 => Just(0), 4 => 1..400u64, 1 => 1..15_000u64];
    let arrival = (gap, select(&["a", "b", "c"]), 1..=most_cost);
    vec(arrival.prop_map(|(gap_ms, user, cost)| Arrival { gap_ms, user, cost }), 1..60)
}

fn ask(rig: &Rig, arrival: &Arrival) -> Answer {
    match rig.check(Request::new().with("user", arrival.user).cost(arrival.cost)) {
        Ok(yes) => Ok((yes.wait(), yes.standing().map(|it| (it.scope(), it.remaining())))),
        Err(no) => Err((no.scope(), no.retry())),
    }
}

fn play(rig: &Rig, arrival: &Arrival) -> Answer {
    rig.clock.advance(ms(arrival.gap_ms));
    ask(rig, arrival)
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn a_refused_request_might_as_well_not_have_come(stack in any_stack(), traffic in any_traffic(3)) {
        let (all, admitted_only) = (Rig::with_limits(&stack), Rig::with_limits(&stack));
        for arrival in &traffic {
            admitted_only.clock.advance(ms(arrival.gap_ms));
            if let answer @ Ok(_) = play(&all, arrival) {
                prop_assert_eq!(ask(&admitted_only, arrival), answer);
            }
        }
    }

    #[test]
    fn keeping_receipts_changes_no_answer(stack in any_stack(), traffic in any_traffic(3)) {
        let (with, without) = (Rig::with_limits(&stack), Rig::with_limits(&stack));
        for Arrival { gap_ms, user, cost } in traffic {
            // Only a cost stated through the library is an estimate, which needs a receipt.
            let [first, second] = [(&with, Door::Library), (&without, Door::Api)].map(|(rig, door)| {
                rig.clock.advance(ms(gap_ms));
                let answer = rig.check(Request::new().with("user", user).cost(cost).door(door));
                answer.map(|yes| (yes.wait(), yes.standing().copied()))
            });
            prop_assert_eq!(first, second);
        }
    }

    #[test]
    fn a_retry_at_the_stated_time_passes_and_none_before(stack in any_stack(), traffic in any_traffic(3)) {
        let rig = Rig::with_limits(&stack);
        for arrival in &traffic {
            if let Err((_, Retry::After(wait))) = play(&rig, arrival) {
                let moment = Duration::from_micros(1);
                rig.clock.advance(wait - moment);
                prop_assert!(ask(&rig, arrival).is_err());
                rig.clock.advance(moment);
                prop_assert!(ask(&rig, arrival).is_ok());
            }
        }
    }

    #[test]
    fn reloads_change_no_answer(stack in any_stack(), traffic in any_traffic(3)) {
        let (steady, reloaded) = (Rig::with_limits(&stack), Rig::with_limits(&stack));
        let with_another = format!("other: {{match: {{user: z}}, rate: 1/s}}, {stack}");
        let policies = [&with_another, &stack].map(|rules| crate::rig::policy(&limits(rules)));
        for (arrival, policy) in traffic.iter().zip(policies.iter().cycle()) {
            reloaded.engine.reload(policy.clone()).unwrap();
            prop_assert_eq!(play(&reloaded, arrival), play(&steady, arrival));
        }
    }

    #[test]
    fn shadow_rules_change_nothing_and_are_judged_alone(
        stack in vec(any_rate(), 0..3),
        trials in vec(any_rate(), 1..3),
        traffic in any_traffic(3),
    ) {
        let in_shadow: Vec<_> = trials.iter().map(|fields| format!("{fields}, mode: shadow")).collect();
        let plain = Rig::with_limits(&named("r", &stack));
        let shadowed = Rig::with_limits(&(named("s", &in_shadow) + &named("r", &stack)));
        let alone = Rig::with_limits(&named("s", &trials[..1]));
        let mut refused_alone = 0;
        for arrival in &traffic {
            let answer = play(&plain, arrival);
            prop_assert_eq!(play(&shadowed, arrival), answer);
            alone.clock.advance(ms(arrival.gap_ms));
            refused_alone += usize::from(answer.is_ok() && ask(&alone, arrival).is_err());
        }
        prop_assert_eq!(shadowed.would_refuse("s0"), refused_alone);
    }

    #[test]
    fn a_flood_changes_no_answer_to_a_known_key(rate in any_rate(), traffic in any_traffic(3)) {
        let rule = format!("r: {{key: user, max_keys: 20, {}}}", rate.trim_start_matches("key: user, "));
        let (calm, flooded) = (Rig::with_limits(&rule), Rig::with_limits(&rule));
        let introduction = [Arrival { gap_ms: 0, user: "a", cost: 1 }; 2];
        for (round, arrival) in introduction.iter().chain(&traffic).enumerate() {
            let arrival = Arrival { gap_ms: arrival.gap_ms % 100, user: "a", ..*arrival };
            prop_assert_eq!(play(&flooded, &arrival), play(&calm, &arrival));
            (0..30).for_each(|n| drop(flooded.check(user(&format!("{round}-{n}")))));
            prop_assert!(flooded.keys() <= 20);
        }
    }

    #[test]
    fn no_interval_holds_more_than_each_rule_allows(stack in any_stack(), traffic in any_traffic(1)) {
        let rig = Rig::with_limits(&stack);
        let (mut now, mut departures) = (ms(0), Vec::new());
        for arrival in &traffic {
            now += ms(arrival.gap_ms);
            if let Ok((wait, _)) = play(&rig, arrival) {
                departures.push((now + wait, arrival.user, wait));
            }
        }
        departures.sort();
        let longest_wait = departures.iter().map(|(_, _, wait)| *wait).max().unwrap_or_default();
        for rule in &rig.engine.policy().rules {
            let Allowance::Rate(meter) = rule.fixed_terms().unwrap().allowance else { unreachable!() };
            // Only a spaced rule counts a request when it leaves; others count it when they have room.
            let slack = if meter.is_spaced() || rig.engine.policy().rules.len() == 1 { ms(0) } else { longest_wait };
            for (first, &(from, key, _)) in departures.iter().enumerate() {
                let same_key = departures[first..].iter().filter(|it| rule.key.is_empty() || it.1 == key);
                for (more, &(to, ..)) in same_key.enumerate() {
                    prop_assert!((more as u64) < meter.most_in(to - from + slack + Duration::from_micros(1)));
                }
            }
        }
    }

    #[test]
    fn nothing_is_left_held_however_requests_end(
        stack in any_stack(),
        (slots, shared_slots) in (1..3u64, 1..5u64),
        requests in vec((0..300u64, select(&["a", "b"]), 0..2_000u64, 0..4u8), 1..40),
    ) {
        let rules = format!(
            "{stack} each: {{key: user, concurrency: {slots}, max_wait: 1s}}, all: {{concurrency: {shared_slots}, max_wait: 700ms}}"
        );
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let engine = on_tokio_time(&limits(&rules)).await;
            for (gap_ms, name, patience_ms, ending) in requests {
                let own = engine.clone();
                tokio::spawn(tokio::time::timeout(ms(patience_ms), async move {
                    let Ok(admission) = own.admit(user(name)).await else { return };
                    tokio::time::sleep(ms(400)).await;
                    match ending {
                        0 => admission.permit.cancel(),
                        1 => admission.permit.settle(&tidegate::Outcome::new()),
                        2 => drop(own.park(admission.permit, ms(0)).await),
                        _ => drop(admission),
                    }
                }));
                tokio::time::sleep(ms(gap_ms)).await;
                prop_assert!(engine.loads().last().unwrap().in_flight as u64 <= shared_slots);
            }
            tokio::time::sleep(ms(120_000)).await;
            prop_assert!(engine.loads().iter().all(|it| (it.keys, it.in_flight, it.waiting) == (0, 0, 0)));
            prop_assert!(engine.check(user("a")).now_or_never().is_some_and(|it| it.is_ok()));
            Ok(())
        })?;
    }
}
