//! Three instances on a real Redis, in real time. A busy machine only makes calls later, so these
//! assert that nothing is early.

use std::time::Duration;

use tidegate::{Engine, Outcome, Request};
use tidegate_testbed::{PATIENCE, Server};
use tokio::time::{sleep, timeout};

use super::{Stack, answers, as_the_path_says, fine, partner, reply, served};
use crate::rig::{ms, policy};

async fn instance(redis: &Server, yaml: &str) -> Engine {
    let store = redis.store();
    Engine::open(policy(&format!("{store}\n{yaml}"))).await.expect("Redis is running")
}

async fn three(redis: &Server, yaml: &str, mock: &Stack) -> [Stack; 3] {
    let join = async || mock.beside(instance(redis, yaml).await);
    [join().await, join().await, join().await]
}

fn call() -> Request<'static> {
    Request::new().downstream("partner")
}

/// Waits until `engine` refuses calls, and gives the time that it names.
async fn pause_of(engine: &Engine) -> Duration {
    let learns = async {
        loop {
            match engine.peek(call()).await {
                Err(refusal) => return refusal.retry().after().expect("a pause ends"),
                Ok(_) => sleep(ms(5)).await,
            }
        }
    };
    timeout(PATIENCE, learns).await.expect("the instance learns of the pause")
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_hundred_calls_into_three_instances_share_one_pace() {
    let (redis, yaml) = (Server::start(), partner("limits: {pace: {rate: 100/s, max_wait: 1min}}"));
    let fleet = three(&redis, &yaml, &Stack::new(&yaml, fine).await).await;
    let began = fleet[0].since.elapsed().as_millis();
    let calls = (0..300).map(|call| fleet[call % 3].start("/")).collect();
    assert_eq!(served(&answers(calls).await), 1.0);
    for (call, at) in (0..).zip(fleet[0].arrivals()) {
        assert!(at + 2 >= began + call * 10, "call {call} came at {} ms", at - began);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_429_pauses_every_instance_and_one_that_starts_later() {
    let (redis, yaml) = (Server::start(), partner("limits: {pace: {rate: 50/s}}"));
    let mock = Stack::new(&yaml, async |_| reply(429, &[("retry-after", "900")])).await;
    let fleet = three(&redis, &yaml, &mock).await;
    assert_eq!(fleet[0].get("/").await.body, "from the mock");
    for stack in &fleet {
        assert!((700..=900).contains(&pause_of(&stack.engine).await.as_secs()));
        assert!(stack.get("/").await.body.contains("asked for a pause"));
    }
    assert_eq!(mock.beside(instance(&redis, &yaml).await).get("/").await.status, 429);
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_that_waits_on_another_instance_does_not_leave_into_the_pause() {
    let (redis, yaml) = (Server::start(), partner("limits: {pace: {rate: 1/4s, max_wait: 1min}}"));
    let [asked, waiting, _] = three(&redis, &yaml, &Stack::new(&yaml, fine).await).await;
    let permit = asked.engine.check(call()).await.unwrap().permit;
    let waiter = waiting.start("/");
    while waiting.engine.loads()[0].waiting == 0 && !waiter.is_finished() {
        sleep(ms(1)).await;
    }
    permit.settle(&Outcome::new().status(429).retry_after(ms(900_000)));
    assert_eq!((waiter.await.unwrap().status, waiting.seen().len()), (429, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_stalls_costs_no_call_its_turn() {
    let (redis, yaml) = (Server::start(), partner("limits: {pace: {rate: 1/6s, max_wait: 1min}}"));
    let stack = Stack::new(&yaml, fine).await.beside(instance(&redis, &yaml).await);
    stack.engine.check(call()).await.unwrap();
    let waiter = stack.start("/");
    while stack.engine.loads()[0].waiting == 0 && !waiter.is_finished() {
        sleep(ms(1)).await;
    }
    redis.freeze();
    assert_eq!(waiter.await.unwrap().status, 200);
    assert!(
        stack.engine.store_status().error.is_none(),
        "it waited until the store counted as down"
    );
    redis.thaw();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_pause_every_instance_books_at_the_slower_pace() {
    let (redis, yaml) = (Server::start(), partner("limits: {pace: {rate: 1/min, max_wait: 1h}}"));
    let fleet = three(&redis, &yaml, &Stack::new(&yaml, fine).await).await;
    let permit = fleet[0].engine.check(call()).await.unwrap().permit;
    // Settled on another instance than the one that gave it out.
    let id = fleet[0].engine.park(permit, Duration::ZERO).await.unwrap().unwrap();
    let refused = Outcome::new().status(429).retry_after(ms(900_000));
    fleet[1].engine.settle(id, &refused).await.unwrap();
    let mut turns = Vec::new();
    for Stack { engine, since, .. } in &fleet {
        while engine.peek(call()).await.unwrap().wait() < ms(700_000) {
            assert!(since.elapsed() < PATIENCE, "the instance never learnt of the pause");
            sleep(ms(5)).await;
        }
        turns.push(engine.check(call()).await.unwrap().wait() + since.elapsed());
    }
    for pair in turns.windows(2) {
        assert!(
            (140..160).contains(&(pair[1] - pair[0]).as_secs()),
            "two fifths of the pace: {turns:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_greedy_user_on_every_instance_leaves_light_users_their_share() {
    let (redis, yaml) = (Server::start(), "limits: {org: {rate: 200/d, fair_by: query.user}}");
    let fleet = three(&redis, yaml, &Stack::new(yaml, fine).await).await;
    for request in 0..450 {
        fleet[request % 3].get("/?user=script").await;
    }
    assert!((140..=180).contains(&fleet[0].seen().len()), "{}", fleet[0].seen().len());
    for user in 0..20 {
        assert_eq!(fleet[user % 3].get(&format!("/?user=u{user}")).await.status, 200);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_light_user_waits_for_a_slot_ahead_of_a_greedy_ones_queues() {
    let redis = Server::start();
    let yaml = "limits: {org: {concurrency: 1, max_wait: 1h, fair_by: query.user}}";
    let fleet = three(&redis, yaml, &Stack::new(yaml, as_the_path_says).await).await;
    for stack in &fleet {
        stack.statuses(30, "/?user=script").await;
    }
    let slot = fleet[0].engine.admit([("query.user", "script")]).await.unwrap();
    let all_wait = async |count| {
        while fleet.iter().map(|stack| stack.engine.loads()[0].waiting).sum::<usize>() < count {
            sleep(ms(1)).await;
        }
    };
    let mut requests: Vec<_> = (0..30).map(|n| fleet[n % 3].start("/200/5?user=script")).collect();
    all_wait(30).await;
    requests.push(fleet[1].start("/?user=light"));
    all_wait(31).await;
    drop(slot);
    assert_eq!(served(&answers(requests).await), 1.0);
    let turn = fleet[0].seen()[90..].iter().position(|seen| seen.uri == "/?user=light");
    assert!(turn < Some(5), "it had turn {turn:?}");
}
