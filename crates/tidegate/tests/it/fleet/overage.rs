//! What quotas admit while the store is down, and how it is billed.

use futures_util::future::join_all;
use tidegate::{Engine, Outcome, Reason::*, Request};
use tidegate_testbed::{Cluster, Relay, Server};

use super::{Fleet, break_store, mend_store, passes, remaining, usage};
use crate::durable::{ACME, tenant, until};

const DAY: u64 = 86_400_000;

const OVERAGE: &str = "quotas: {calls: {key: tenant, limit: 5, period: month, timezone: '+08:00', on_exceed: overage, refund_on: 5xx}}";

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_charge_whose_answer_was_lost_is_not_sent_again() {
    let redis = Server::start();
    let relay = Relay::to(&redis);
    let fleet = Fleet::on(&relay.url(), OVERAGE).impatient();
    let engines = fleet.instances::<1>().await;
    engines[0].check(ACME).await.unwrap();
    relay.lose_answers(true);
    // Refused, if it was the call that met the silence; journalled, if upkeep met it first.
    let _charged_once_either_way = engines[0].check(ACME).await.is_ok();
    assert_eq!(passes(&engines[0], 3, ACME).await, 3);
    relay.lose_answers(false);
    until("the journal to be booked", async || {
        usage(&engines[0]).await.is_some_and(|it| it.used >= 5)
    })
    .await;
    engines[0].close().await.unwrap();
    assert_eq!(usage(&fleet.instance().await).await.unwrap().used, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn overage_in_an_outage_is_booked_at_its_true_cost_by_whoever_starts_next() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), OVERAGE);
    let engines = fleet.instances::<2>().await;
    break_store(&redis, &engines).await;
    for engine in &engines {
        assert_eq!(
            join_all((0..10).map(|_| engine.check(ACME))).await.iter().flatten().count(),
            10
        );
    }
    let [stays, stops] = engines;
    stops.check(ACME).await.unwrap().permit.settle(&Outcome::new().status(500));
    stops
        .check(Request::from_iter(ACME).cost(7))
        .await
        .unwrap()
        .permit
        .settle(&Outcome::new().cost(3));
    stops.close().await.unwrap();

    mend_store(&redis, std::slice::from_ref(&stays)).await;
    until("one journal to be booked", async || usage(&stays).await.is_some_and(|it| it.used == 10))
        .await;
    for engine in [fleet.instance().await, fleet.instance().await, stays] {
        engine.close().await.unwrap();
    }
    let row = usage(&fleet.instance().await).await.unwrap();
    assert_eq!((row.used, row.overage, &*row.period_start), (23, 18, "2027-02-01T00:00:00+08:00"));
    let mut left = std::fs::read_dir(fleet.folder.path()).unwrap();
    assert!(left.all(|it| it.unwrap().path().is_file()), "booked journals are removed");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_debt_that_was_booked_in_part_is_not_booked_again() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), OVERAGE);
    let engines = fleet.instances::<1>().await;
    break_store(&redis, &engines).await;
    assert_eq!(passes(&engines[0], 8, ACME).await, 8);
    let still_open = engines[0].check(ACME).await.unwrap();
    mend_store(&redis, &engines).await;
    until("what has ended to be booked", async || {
        usage(&engines[0]).await.is_some_and(|it| it.used == 8)
    })
    .await;
    std::mem::forget(still_open);
    engines[0].close().await.unwrap();

    fleet.instance().await.close().await.unwrap();
    assert_eq!(usage(&fleet.instance().await).await.unwrap().used, 9);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn overage_that_cannot_be_journalled_is_refused() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), OVERAGE);
    let engines = fleet.instances::<1>().await;
    std::fs::remove_dir_all(fleet.folder.path()).unwrap();
    std::fs::write(fleet.folder.path(), "not a folder").unwrap();
    break_store(&redis, &engines).await;
    assert_eq!(engines[0].check(ACME).await.unwrap_err().reason(), StoreUnavailable);
    std::fs::remove_file(fleet.folder.path()).unwrap();
    engines[0].check(ACME).await.unwrap();
}

/// What a tenant used on a day of February, and how much of that was overage.
async fn billed(engine: &Engine, name: &str, day: u8) -> (u64, u64) {
    let (admin, day) = (engine.admin("a test"), format!("2027-02-{day}"));
    let rows = admin.usage("calls", Some(&day), &tenant(name)).await.unwrap().collect().await;
    rows.unwrap().iter().fold((0, 0), |(used, over), row| (used + row.used, over + row.overage))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn overage_is_billed_in_the_period_in_which_it_was_used() {
    let redis = Server::start();
    let rules = "quotas: {calls: {key: tenant, limit: 5, period: day, on_exceed: overage}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = fleet.instances::<2>().await;
    for name in ["idle", "busy"] {
        assert_eq!(passes(&engines[0], 4, tenant(name)).await, 4);
    }
    break_store(&redis, &engines).await;
    for calls in [3, 6, 7] {
        for name in ["idle", "busy", "new"] {
            assert_eq!(passes(&engines[0], calls, tenant(name)).await, calls);
        }
        fleet.wait_ms(DAY);
    }
    let [stops, stays] = engines;
    stops.close().await.unwrap();

    // Two of the keys have moved on by the time that the journal is booked.
    mend_store(&redis, std::slice::from_ref(&stays)).await;
    for name in ["busy", "new"] {
        stays.check(tenant(name)).await.unwrap();
    }
    fleet.instance().await.close().await.unwrap();
    for (name, days) in [
        ("idle", [(7, 2), (6, 1), (7, 2), (0, 0)]),
        ("busy", [(7, 2), (6, 1), (7, 2), (1, 0)]),
        ("new", [(3, 0), (6, 1), (7, 2), (1, 0)]),
    ] {
        let found = join_all((10..14).map(|day| billed(&stays, name, day))).await;
        assert_eq!(found, days, "{name}");
        assert_eq!(remaining(&stays, tenant(name)).await, 5 - days[3].0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_share_of_a_ceiling_is_renewed_by_a_new_period_and_not_by_a_restart() {
    let redis = Server::start();
    let rules =
        "quotas: {calls: {key: tenant, limit: 5, period: day, on_exceed: overage, max_overage: 3}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = fleet.instances::<1>().await;
    assert_eq!(passes(&engines[0], 6, ACME).await, 6);
    break_store(&redis, &engines).await;
    assert_eq!(passes(&engines[0], 20, ACME).await, 2);
    fleet.wait_ms(DAY);
    assert_eq!(passes(&engines[0], 7, ACME).await, 7);
    engines[0].close().await.unwrap();
    drop(redis);
    assert_eq!(passes(&fleet.instance().await, 20, ACME).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn debts_to_a_dead_shard_keep_no_hold_on_another_from_expiring() {
    let mut cluster = Cluster::start(3);
    let rules = "quotas: {
        calls: {key: tenant, if_missing: skip, limit: 5, period: day, on_exceed: overage},
        stock: {key: user, if_missing: skip, limit: 9, period: never, hold: {on_expiry: release}}}";
    let fleet = Fleet::on(&cluster.url(), rules);
    let engine = fleet.instance().await;
    let names: Vec<_> = (0..60).map(|number| number.to_string()).collect();
    for name in &names {
        let permit = engine.check([("user", name)]).await.unwrap().permit;
        engine.park(permit, Default::default()).await.unwrap();
    }
    cluster.shards[2].kill();
    super::until_store_is(false, std::slice::from_ref(&engine)).await;
    for name in &names {
        engine.check(tenant(name)).await.unwrap();
    }
    let are_released = async || {
        fleet.wait_ms(60_000);
        let answers = join_all(names.iter().map(|name| engine.peek([("user", name)]))).await;
        let mut left =
            answers.iter().flatten().map(|it| it.standing().unwrap().remaining()).peekable();
        left.peek().is_some() && left.all(|left| left == 9)
    };
    until("the holds on the living shards to be released", are_released).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_second_outage_brings_no_second_share() {
    let redis = Server::start();
    let rules =
        "quotas: {calls: {key: tenant, limit: 5, period: day, on_exceed: overage, max_overage: 7}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = fleet.instances::<2>().await;
    assert_eq!(passes(&engines[0], 2, ACME).await, 2);
    let marks = || redis.run::<Vec<String>>("KEYS *:r:2000000000000001:*").len();
    for (tries, passed, used) in [(3, 3, 5), (9, 2, 7), (9, 0, 7)] {
        break_store(&redis, &engines).await;
        assert_eq!(passes(&engines[0], tries, ACME).await, passed);
        mend_store(&redis, &engines).await;
        let is_booked = async || usage(&engines[1]).await.unwrap().used == used && marks() == 0;
        until("the debt to be struck off", is_booked).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn another_fleet_on_the_same_folder_leaves_a_journal_alone() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), OVERAGE);
    let engines = fleet.instances::<1>().await;
    break_store(&redis, &engines).await;
    assert_eq!(passes(&engines[0], 7, ACME).await, 7);
    engines[0].close().await.unwrap();
    mend_store(&redis, &[]).await;

    let staging =
        fleet.policy_with(&format!("redis: '{}', timeout: 20s, prefix: staging", redis.url()));
    Engine::open(staging).await.unwrap().close().await.unwrap();
    fleet.instance().await.close().await.unwrap();
    assert_eq!(usage(&fleet.instance().await).await.map(|row| row.used), Some(7));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_from_an_outage_expires_as_its_quota_says() {
    for (on_expiry, used) in [("release", 5), ("charge", 35)] {
        let redis = Server::start();
        let rules = OVERAGE.replace("refund_on: 5xx", &format!("hold: {{on_expiry: {on_expiry}}}"));
        let fleet = Fleet::on(&redis.url(), &rules);
        let engines = fleet.instances::<1>().await;
        break_store(&redis, &engines).await;
        let hold = async |cost| {
            let admission = engines[0].check(Request::from_iter(ACME).cost(cost)).await.unwrap();
            engines[0].park(admission.permit, Default::default()).await.unwrap().unwrap()
        };
        let (settled, forgotten) = (hold(5).await, hold(30).await);
        engines[0].settle(settled, &Outcome::new()).await.unwrap();
        fleet.wait_ms(DAY);
        engines[0].settle(forgotten, &Outcome::new()).await.unwrap_err();
        mend_store(&redis, &engines).await;
        engines[0].close().await.unwrap();
        assert_eq!(usage(&fleet.instance().await).await.unwrap().used, used, "{on_expiry}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_sale_that_is_settled_in_an_outage_does_not_expire_with_it() {
    let redis = Server::start();
    let rules =
        "quotas: {calls: {key: tenant, limit: 9, period: never, hold: {on_expiry: release}}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = fleet.instances::<2>().await;
    let (sold, _abandoned) =
        (engines[0].check(ACME).await.unwrap(), engines[0].check(ACME).await.unwrap());
    break_store(&redis, &engines).await;
    sold.permit.settle(&Outcome::new().cost(1));
    fleet.wait_ms(3_600_000);
    // Until its tries are over a second apart, so that the other instance is first.
    tokio::time::sleep(std::time::Duration::from_millis(1_400)).await;
    mend_store(&redis, &engines).await;
    let has_no_holds = async || {
        fleet.wait_ms(1_000);
        usage(&engines[1]).await.unwrap().held == 0
    };
    until("both holds to end", has_no_holds).await;
    assert_eq!(remaining(&engines[1], ACME).await, 8);
}
