//! `fair_by` on a limit that one user floods and twenty use lightly.

use super::{Stack, answers, as_the_path_says, fine, partner, served};

/// The share of the light users' requests that are served, and how many a second are in all.
async fn shared(stack: &Stack, path: &str) -> (f64, f64) {
    let (light, greedy) = (format!("{path}?org=a&user=u*"), format!("{path}?org=a&user=script"));
    let streams = [(&*light, 40.0), (&*greedy, 500.0)];
    stack.load(2, streams).await;
    let before = stack.seen().len();
    let [light, _] = stack.load(12, streams).await;
    let passed = (stack.seen().len() - before) as f64 / 12.0;
    (served(&answers(light).await), passed)
}

fn limit(fields: &str) -> String {
    format!("limits: {{org: {{key: query.org, {fields}}}}}")
}

#[tokio::test(start_paused = true)]
async fn light_users_get_through_and_the_rate_is_used() {
    let stack = Stack::new(&limit("rate: 100/s, fair_by: query.user"), fine).await;
    let (light, passed) = shared(&stack, "/").await;
    assert!(light >= 0.99 && (95.0..=102.0).contains(&passed), "{light}, {passed} a second");
    assert_eq!(stack.get("/?org=b&user=script").await.status, 200, "another key owes nothing");

    let (light, _) = shared(&Stack::new(&limit("rate: 100/s"), fine).await, "/").await;
    assert!(light < 0.3, "without `fair_by`, {light} get through");
}

#[tokio::test(start_paused = true)]
async fn light_users_get_slots_and_the_slots_are_used() {
    // With no queue, the only way to have a slot for a light user is to leave a few idle.
    for (max_wait, least_light, least_used) in [("1s", 0.99, 99.0), ("0s", 0.95, 70.0)] {
        let yaml = limit(&format!("concurrency: 10, max_wait: {max_wait}, fair_by: query.user"));
        let (light, passed) = shared(&Stack::new(&yaml, as_the_path_says).await, "/200/100").await;
        assert!(
            light >= least_light && passed >= least_used,
            "{max_wait}: {light}, {passed} a second"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_that_has_gone_leaves_no_slots_idle() {
    let stack = Stack::new(&limit("concurrency: 100, fair_by: query.user"), as_the_path_says).await;
    let greedy = ("/200/1000?org=a&user=script", 300.0);
    stack.load(5, [greedy]).await;
    let crowd = (0..500).map(|user| stack.start(&format!("/200/1000?org=a&user=new{user}")));
    answers(crowd.collect()).await;
    let in_use = async |seconds| {
        let before = stack.seen().len();
        stack.load(seconds, [greedy]).await;
        (stack.seen().len() - before) as f64 / seconds as f64
    };
    let (at_first, _, later) = (in_use(5).await, in_use(20).await, in_use(5).await);
    assert!(at_first >= 88.0 && later >= 97.0, "{at_first}, then {later} of 100");
}

#[tokio::test(start_paused = true)]
async fn a_downstreams_pace_is_shared_fairly_too() {
    let stack =
        Stack::new(&partner(&limit("rate: 100/s, max_wait: 1s, fair_by: query.user")), fine).await;
    let (light, passed) = shared(&stack, "/").await;
    assert!(light >= 0.99 && (99.0..=101.0).contains(&passed), "{light}, {passed} a second");
}

#[tokio::test(start_paused = true)]
async fn in_shadow_nobody_is_refused() {
    let stack = Stack::new(&limit("rate: 10/h, fair_by: query.user, mode: shadow"), fine).await;
    assert_eq!(served(&stack.at_once(50, "/?org=a&user=script").await), 1.0);
}
