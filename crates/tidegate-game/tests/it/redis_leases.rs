//! Each server has an engine of its own, on one real Redis.

use std::time::{Duration, SystemTime};

use tidegate::{Engine, ManualClock, Policy, Request};
use tidegate_game::allowance::{Draw, EngineLeases, LeaseSource};
use tidegate_testbed::wait_until;
use tokio::runtime::Runtime;

use crate::{PATIENCE, region::Server};

struct Region {
    clock: ManualClock,
    runtime: Runtime,
    redis: tidegate_testbed::Server,
}

impl Region {
    fn new() -> Self {
        Self {
            clock: ManualClock::new(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)),
            runtime: Runtime::new().unwrap(),
            redis: tidegate_testbed::Server::start(),
        }
    }

    fn engine(&self, rules: &str) -> Engine {
        let store = self.redis.store();
        let policy = Policy::from_yaml(&format!("{store}\nattributes: {{region: {{}}}}\n{rules}"));
        let builder = Engine::builder(policy.unwrap()).clock(&self.clock).pin_store_clock();
        self.runtime.block_on(builder.open()).unwrap()
    }

    fn leases(&self, engine: &Engine) -> EngineLeases {
        EngineLeases::new(
            engine.clone(),
            Request::new().with("region", "eu"),
            self.runtime.handle().clone(),
        )
    }
}

#[test]
#[ignore = "needs redis-server"]
fn servers_with_an_engine_each_share_the_rate_and_use_nearly_all_of_it() {
    let (region, rules) =
        (Region::new(), "limits: {loot: {key: region, rate: 4000/s, burst: 400}}");
    let mut servers =
        [5, 200, 400].map(|demand| (Server::on(region.leases(&region.engine(rules))), demand, 0));
    for now in 0..400 {
        for turn in 0..3 {
            let (server, demand, spent) = &mut servers[(now as usize + turn) % 3];
            *spent += server.tick(now, *demand);
            region.clock.advance(Duration::from_millis(25) / 3);
        }
    }
    let spent = servers.map(|(_, _, spent)| spent);
    assert!((39_000..=40_400).contains(&spent.iter().sum::<u64>()), "{spent:?}");
    assert!(spent[0] >= 1_900, "the quiet server is served: {spent:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn what_one_server_did_not_use_goes_to_another() {
    for rules in [
        "limits: {loot: {key: region, rate: 1000/h}}",
        "limits: {loot: {key: region, rate: 1000/h, algorithm: sliding-log}}",
        "quotas: {loot: {key: region, limit: 1000, period: day}}",
    ] {
        let region = Region::new();
        let [leaving, staying] = [(); 2].map(|()| region.engine(rules));
        let mut server = Server::on(region.leases(&leaving));
        assert_eq!(server.tick(0, 7), 7);
        server.lease().give_back(0, PATIENCE).unwrap();
        region.runtime.block_on(leaving.close()).unwrap();
        let drawn = region.leases(&staying).draw(1_000_000).unwrap();
        assert!(matches!(drawn, Draw::Granted { amount: 993, .. }), "{rules}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_each_server_draws_its_share() {
    let (mut region, rules) = (Region::new(), "limits: {loot: {key: region, rate: 1000/h}}");
    let engines = [(); 2].map(|()| region.engine(rules));
    wait_until("they have counted each other", || {
        engines.iter().all(|it| it.store_status().instances == 2)
    });
    region.redis.kill();
    for engine in &engines {
        let drawn = region.leases(engine).draw(1_000_000).unwrap();
        assert!(matches!(drawn, Draw::Granted { amount: 500, .. }));
    }
}
