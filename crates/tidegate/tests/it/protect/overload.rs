//! A backend of ten workers at 20 ms, which bears 500 requests a second.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tidegate::{Outcome, Reason};
use tokio::{sync::Semaphore, time::sleep};

use super::{Answer, Stack, answers, reply, served, shop};
use crate::rig::{ms, on_tokio_time, policy};

const SHEDS_EXPORTS: &str = "overload: {steps: [{shed: {path: /export}}]}";

/// A shop with these fields, after two calm seconds in which nothing was refused.
async fn warm(yaml: &str) -> Stack {
    let workers = Arc::new(Semaphore::new(10));
    let stack = Stack::new(yaml, move |_| {
        let workers = Arc::clone(&workers);
        async move {
            let _worker = workers.acquire().await;
            sleep(ms(20)).await;
            reply(200, &[])
        }
    })
    .await;
    for requests in stack.load(2, [("/order", 50.0), ("/export", 200.0)]).await {
        assert_eq!(served(&answers(requests).await), 1.0);
    }
    stack
}

/// Each stream's answers in the four seconds that follow two of the same load.
async fn settled<const N: usize>(stack: &Stack, streams: [(&str, f64); N]) -> Vec<Vec<Answer>> {
    stack.load(2, streams).await;
    futures_util::future::join_all(stack.load(4, streams).await.map(answers)).await
}

fn p99(answers: &[Answer]) -> Duration {
    let served = answers.iter().filter(|answer| answer.status == 200);
    let mut times: Vec<_> = served.map(|answer| answer.at - answer.asked_at).collect();
    times.sort();
    times[times.len() * 99 / 100]
}

#[tokio::test(start_paused = true)]
async fn at_three_times_capacity_the_main_path_is_served_and_the_backend_is_kept_busy() {
    let stack = warm(&shop(SHEDS_EXPORTS)).await;
    let streams = settled(&stack, [("/order", 300.0), ("/export", 1_200.0)]).await;
    assert!(served(&streams[0]) >= 0.99, "{} of the main path", served(&streams[0]));
    let all: Vec<_> = streams.into_iter().flatten().collect();
    let goodput = served(&all) * all.len() as f64 / 4.0;
    assert!(goodput >= 475.0 && p99(&all) <= ms(55), "{goodput} a second, p99 {:?}", p99(&all));

    let refusal = all.iter().find(|answer| answer.status != 200).unwrap();
    assert!(refusal.body.starts_with(r#"{"error":"overloaded","scope":"shop""#), "{refusal:?}");
    assert!(refusal.status == 429 && refusal.headers.contains_key("retry-after"));
    let gate = stack.gate();
    assert!(gate.is_overloaded && gate.steps[0].engaged > 0.7, "{gate:?}");

    stack.engine.reload(policy(&shop("overload: {}"))).unwrap();
    assert_eq!(stack.gate().limit, gate.limit, "a reload keeps what was learnt");
}

#[tokio::test(start_paused = true)]
async fn one_tenant_cannot_take_the_queue_from_the_others() {
    let mut light_served = Vec::new();
    for overload in ["overload: {fair_by: query.tenant}", "overload: {}"] {
        let stack = warm(&shop(overload)).await;
        let streams = settled(&stack, [("/?tenant=t*", 200.0), ("/?tenant=big", 1_300.0)]).await;
        light_served.push(served(&streams[0]));
    }
    assert!(light_served[0] >= 0.99 && light_served[1] < 0.5, "{light_served:?}");
}

#[tokio::test(start_paused = true)]
async fn in_shadow_everything_is_served_and_the_excess_is_counted() {
    let policies = [
        format!("mode: shadow\n{}", shop(SHEDS_EXPORTS)),
        shop("overload: {mode: shadow, steps: [{degrade: {path: /export}}]}"),
    ];
    for yaml in policies {
        let stack = warm(&yaml).await;
        assert_eq!(stack.gate().shed_in_shadow, 0);
        for requests in stack.load(3, [("/order", 300.0), ("/export", 1_200.0)]).await {
            assert_eq!(served(&answers(requests).await), 1.0);
        }
        assert!(stack.seen().iter().all(|seen| !seen.is_degraded));
        let counted = stack.gate().shed_in_shadow;
        assert!((2_000..3_300).contains(&counted), "3,000 did not fit, and {counted} were counted");
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_leave_at_any_moment_leave_nothing_held() {
    let stack = warm(&shop("overload: {}")).await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        for _ in 0..3 {
            let (request, patience) = (stack.start("/order"), ms(random.u64(..150)));
            tokio::spawn(async move {
                sleep(patience).await;
                request.abort();
            });
        }
        sleep(ms(1)).await;
    }
    assert!(stack.gate().is_overloaded);
    sleep(ms(150)).await;
    assert_eq!((stack.gate().in_flight, stack.gate().waiting), (0, 0));
    assert_eq!(stack.get("/order").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_shed_is_charged_to_no_rule() {
    let rules =
        "limits: {hourly: {rate: 100000/365d}}\nquotas: {calls: {limit: 50000, period: day}}";
    let stack = warm(&format!("{}{rules}", shop("overload: {}"))).await;
    let [requests] = stack.load(3, [("/order", 1_500.0)]).await;
    assert!(served(&answers(requests).await) < 0.6);
    sleep(ms(1_000)).await;
    let standing = *stack.engine.peek([("path", "/")]).await.unwrap().standing().unwrap();
    assert_eq!(standing.remaining(), 50_000 - stack.seen().len() as u64);
}

#[tokio::test(start_paused = true)]
async fn callers_that_ask_and_then_settle_are_held_to_the_capacity_too() {
    let (engine, workers) =
        (on_tokio_time(&shop("overload: {}")).await, Arc::new(Semaphore::new(10)));
    let mut calls = Vec::new();
    for millisecond in 0..8_000 {
        let (engine, workers) = (engine.clone(), Arc::clone(&workers));
        if millisecond >= 2_000 || millisecond % 4 == 0 {
            calls.push(tokio::spawn(async move {
                let began = tokio::time::Instant::now();
                let permit = engine.check([("path", "/")]).await?.permit;
                let id = engine.park(permit, Duration::ZERO).await.unwrap().unwrap();
                let _worker = workers.acquire().await;
                sleep(ms(20)).await;
                engine.settle(id, &Outcome::new().status(200)).await.unwrap();
                Ok::<_, tidegate::Refusal>(began.elapsed())
            }));
        }
        sleep(ms(1)).await;
    }
    let last =
        futures_util::future::try_join_all(calls.split_off(calls.len() - 4_000)).await.unwrap();
    assert!(last.iter().flatten().count() >= 1_900);
    assert!(last.iter().flatten().all(|took| *took <= ms(55)));
    assert!(
        last.iter().filter_map(|it| it.as_ref().err()).all(|it| it.reason() == Reason::Overloaded)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_gives_up_its_place_at_the_head_of_its_response() {
    let engine = on_tokio_time(&shop("overload: {}")).await;
    let mut streams = Vec::new();
    for _ in 0..3_000 {
        let mut permit = engine.admit([("path", "/events")]).await.unwrap().permit;
        permit.sent();
        sleep(ms(2)).await;
        permit.answered(&Outcome::new().status(200));
        streams.push(permit);
    }
    let gate = engine.protections().remove(0).overload.unwrap();
    assert_eq!((gate.in_flight, gate.is_overloaded), (0, false));
}

#[tokio::test(start_paused = true)]
async fn the_queue_takes_4096_requests_and_refuses_the_next() {
    let engine = on_tokio_time(&shop("overload: {}")).await;
    let gate = || engine.protections().remove(0).overload.unwrap();
    let mut held = Vec::new();
    while gate().in_flight < gate().limit {
        held.push(engine.admit([("path", "/")]).await.unwrap());
    }
    let mut waiters: Vec<_> = (0..4_096).map(|_| Box::pin(engine.admit([("path", "/")]))).collect();
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    assert_eq!(gate().waiting, 4_096);
    let next = engine.admit([("path", "/")]).now_or_never().expect("it does not wait");
    assert_eq!(next.unwrap_err().reason(), Reason::Overloaded);
    drop((waiters, held));
    assert_eq!((gate().waiting, gate().in_flight), (0, 0));
}
