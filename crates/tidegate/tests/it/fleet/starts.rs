//! Starting on a store that is down or unfit.

use std::{fs, time::Duration};

use tidegate::{Engine, Reason::*};
use tidegate_testbed::{Cluster, Relay, Sentinels, Server};

use super::{Fleet, passes, until_store_is, usage};
use crate::durable::{ACME, tenant, until};

const RULES: &str = "limits: {rate: {match: {plan: rate}, key: tenant, rate: 10/h}},
    quotas: {
      hard: {match: {plan: hard}, key: tenant, limit: 5, period: day},
      calls: {unless: {plan: '*'}, key: tenant, limit: 5, period: day, on_exceed: overage}}";
const RATE: [(&str, &str); 2] = [("tenant", "acme"), ("plan", "rate")];
const HARD: [(&str, &str); 2] = [("tenant", "acme"), ("plan", "hard")];

fn error(engine: &Engine) -> String {
    engine.store_status().error.map(|error| error.to_string()).unwrap_or_default()
}

/// What the instances have noted of their store.
fn note(fleet: &Fleet) -> Vec<u8> {
    let files = fs::read_dir(fleet.folder.path()).unwrap().map(Result::unwrap);
    let mut notes = files.filter(|it| it.file_name().to_string_lossy().starts_with("redis-"));
    fs::read(notes.next().unwrap().path()).unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_may_evict_or_is_not_there_is_refused_at_start() {
    let mut redis =
        Server::with("maxmemory 100mb\nmaxmemory-policy volatile-lru\nrename-command CONFIG \"\"");
    let fleet = Fleet::on(&redis.url(), "limits: {}");
    let error = fleet.try_instance().await.unwrap_err().to_string();
    assert!(error.contains("volatile-lru") && error.contains("set it to noeviction"), "{error}");
    redis.kill();
    let error = fleet.try_instance().await.unwrap_err().to_string();
    assert!(error.contains(&format!("Redis at 127.0.0.1:{}", redis.port())), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_starts_in_an_outage_with_its_share_its_bans_and_the_fleets_keys() {
    let mut redis = Server::with("appendonly yes\nappendfsync always");
    let fleet = Fleet::on(&redis.url(), RULES);
    let engines = fleet.instances::<2>().await;
    assert_eq!([passes(&engines[0], 2, ACME).await, passes(&engines[0], 2, HARD).await], [2, 2]);
    engines[0].admin("a test").ban(&tenant("rude"), Duration::from_secs(999), None).await.unwrap();
    until("the ban to be noted", async || note(&fleet).windows(4).any(|it| it == b"rude")).await;
    redis.kill();
    drop(engines);

    let engines = [fleet.instance().await];
    assert!(error(&engines[0]).contains("Redis at 127.0.0.1"));
    assert_eq!([passes(&engines[0], 9, RATE).await, passes(&engines[0], 9, ACME).await], [5, 9]);
    assert_eq!(engines[0].check(HARD).await.unwrap_err().reason(), StoreUnavailable);
    assert_eq!(engines[0].check(tenant("rude")).await.unwrap_err().reason(), Banned);

    redis.restart();
    until_store_is(true, &engines).await;
    assert_eq!(passes(&engines[0], 9, HARD).await, 3);
    until("the journal to be booked", async || usage(&engines[0]).await.unwrap().used == 11).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_comes_back_unfit_is_not_used_until_it_is_mended() {
    let (mut redis, evicting) = (Server::start(), Server::with("maxmemory-policy allkeys-lru"));
    let relay = Relay::to(&redis);
    let fleet = Fleet::on(&relay.url(), RULES);
    fleet.instance().await.close().await.unwrap();
    redis.kill();
    let engines = [fleet.instance().await];

    relay.point_to(&evicting);
    until("the store to be vetted", async || error(&engines[0]).contains("noeviction")).await;
    assert_eq!(engines[0].check(HARD).await.unwrap_err().reason(), StoreUnavailable);
    assert!(fleet.try_instance().await.unwrap_err().to_string().contains("noeviction"));
    evicting.run::<()>("CONFIG SET maxmemory-policy noeviction");
    until_store_is(true, &engines).await;
    assert_eq!(passes(&engines[0], 9, HARD).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_or_another_store_is_no_outage() {
    let mut redis = Server::start();
    let fleet = Fleet::on(&redis.url(), RULES);
    fleet.instance().await.close().await.unwrap();
    redis.run::<()>("CONFIG SET requirepass new");
    for url in [redis.url(), redis.url().replace("://", "://:old@")] {
        assert!(Engine::open(fleet.policy_with(&format!("redis: '{url}'"))).await.is_err());
    }
    redis.kill();
    let another = fleet.policy_with(&format!("redis: '{}', prefix: another", redis.url()));
    assert!(Engine::open(another).await.is_err());
    fleet.instance().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_shard_or_sentinel_leaves_a_starting_instance_the_rest_of_its_store() {
    let mut set = Sentinels::start();
    let fleet = Fleet::on(&set.url(), RULES);
    assert_eq!(passes(&fleet.instance().await, 2, HARD).await, 2);
    set.sentinel.kill();
    let engines = [fleet.instance().await];
    until_store_is(true, &engines).await;
    assert_eq!(passes(&engines[0], 9, HARD).await, 3);

    let mut cluster = Cluster::start(3);
    let fleet = Fleet::on(&cluster.shards[2].url(), RULES);
    fleet.instance().await.close().await.unwrap();
    cluster.shards[2].kill();
    let engine = fleet.instance().await;
    let served = async || {
        let mut served = 0;
        for name in (0..60).map(|number| number.to_string()) {
            served += u8::from(engine.peek([("tenant", &*name), ("plan", "hard")]).await.is_ok());
        }
        (20..60).contains(&served)
    };
    until("the other shards to be used", served).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_clean_restart_renews_neither_an_instances_own_limit_nor_its_share() {
    let mut redis = Server::start();
    let rules = "limits: {
        own: {unless: {plan: rate}, key: tenant, rate: 10/h, sync: instance},
        shared: {match: {plan: rate}, key: tenant, rate: 10/h}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = [fleet.instance().await];
    assert_eq!([passes(&engines[0], 4, ACME).await, passes(&engines[0], 6, RATE).await], [4, 6]);
    engines[0].close().await.unwrap();
    redis.kill();
    for passed in [[6, 4], [0, 0]] {
        let engine = fleet.instance().await;
        assert_eq!([passes(&engine, 9, ACME).await, passes(&engine, 9, RATE).await], passed);
        engine.close().await.unwrap();
    }
}
