use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use tidegate::{Engine, Outcome, Reason::StoreUnavailable, Request};
use tidegate_testbed::Cluster;

use super::{Fleet, passes, remaining, until_store_is};
use crate::durable::until;

fn named(number: usize) -> Request<'static> {
    Request::new()
        .with("tenant", format!("t{{{number}}}{{}}"))
        .with("user", format!("{{same}}{number}"))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_spread_over_the_shards_and_the_rules_of_one_tenant_share_a_slot() {
    let cluster = Cluster::start(3);
    let rules = "limits: {org: {key: tenant, rate: 9/h}, each: {key: [tenant, user], rate: 9/h}}";
    let fleet = Fleet::on(&cluster.url(), rules);
    let engine = fleet.instance().await;
    assert!(join_all((0..900).map(|n| engine.check(named(n)))).await.iter().all(Result::is_ok));
    for shard in &cluster.shards {
        let keys: Vec<String> = shard.run("KEYS *:l:*");
        assert!((450..750).contains(&keys.len()), "{} of 1,800", keys.len());
        let mut tags: Vec<_> = keys.iter().map(|key| key.split('}').next()).collect();
        tags.sort();
        assert!(tags.chunk_by(|a, b| a == b).all(|same| same.len() % 2 == 0));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn resharding_under_load_loses_no_charge_and_fails_no_request() {
    let cluster = Cluster::start(3);
    let rules = "limits: {
          pace: {key: tenant, rate: 1000000/d}, log: {key: tenant, rate: 1000000/d, algorithm: sliding-log},
          busy: {key: user, concurrency: 1000000}},
        quotas: {
          calls: {key: tenant, limit: 1000000, period: day, hold: {}}, own: {key: user, limit: 1000000, period: day}}";
    let fleet = Fleet::on(&cluster.url(), rules);
    let (engines, is_done) = (fleet.instances::<2>().await, AtomicBool::new(false));
    let client = async |engine: &Engine, number| {
        let mut admitted = 0;
        while !is_done.load(Relaxed) {
            engine.check(named(number)).await.unwrap().permit.settle(&Outcome::new());
            admitted += 1;
        }
        admitted
    };
    join_all((0..4).map(|number| engines[0].check(named(number)))).await;
    let load = join_all((0..8).map(|n| client(&engines[n / 4], n % 4)));
    let reshard = async {
        let moved =
            tokio::task::spawn_blocking(move || (cluster.rotate_slots(|| ()), cluster).1).await;
        is_done.store(true, Relaxed);
        moved.unwrap()
    };
    let (admitted, _cluster) = tokio::join!(load, reshard);
    join_all(engines.iter().map(Engine::close)).await;

    let admin = fleet.instance().await.admin("a test");
    for number in 0..4 {
        let (tenant, user) = (format!("t{{{number}}}{{}}"), format!("{{same}}{number}"));
        let left = 1_000_000 - 1 - admitted[number] - admitted[number + 4];
        for state in admin.inspect(&[("tenant", &tenant), ("user", &user)]).await.unwrap().rules {
            let expected = if state.rule == "busy" { 1_000_000 } else { left };
            assert_eq!(state.remaining, Some(expected), "{}", state.rule);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_shard_costs_only_its_own_keys_until_its_replica_takes_over() {
    let mut cluster = Cluster::start(3);
    let replica = cluster.add_replica(0);
    let fleet = Fleet::on(&cluster.url(), "quotas: {calls: {key: tenant, limit: 9, period: day}}");
    let engines = fleet.instances::<1>().await;
    let everybody = async || join_all((0..60).map(|n| engines[0].check(named(n)))).await;
    assert!(everybody().await.iter().all(Result::is_ok));
    let books = |server: &tidegate_testbed::Server| server.run::<Vec<String>>("KEYS *:r:2*").len();
    let own = books(&cluster.shards[0]);
    until("the replica to catch up", async || books(&replica) == own).await;

    cluster.shards[0].kill();
    until_store_is(false, &engines).await;
    let answers = everybody().await;
    let refused = |n: &usize| answers[*n].as_ref().is_err_and(|it| it.reason() == StoreUnavailable);
    let unlucky: Vec<_> = (0..60).filter(refused).collect();
    assert_eq!((unlucky.len(), answers.iter().flatten().count()), (own, 60 - own));

    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    until_store_is(true, &engines).await;
    assert_eq!(remaining(&engines[0], named(unlucky[0])).await, 8);
    assert_eq!(passes(&engines[0], 20, named(unlucky[0])).await, 8);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_starts_while_a_new_replica_still_passes_for_a_primary() {
    let cluster = Cluster::start(3);
    let fleet = Fleet::on(&cluster.url(), "quotas: {calls: {key: tenant, limit: 9, period: day}}");
    let node = cluster.add_empty_node();
    assert_eq!(passes(&fleet.instance().await, 2, named(0)).await, 2);
    cluster.demote(&node, 1);
    assert_eq!(remaining(&fleet.instance().await, named(0)).await, 7);
}
