use std::{sync::Arc, time::Duration};

use tidegate_testbed::{Cluster, Server};

use super::{Redis, Settings};
use crate::store::{
    Secret,
    records::{Records, conformance},
};

pub fn settings(url: &str) -> Settings {
    let urls = vec![tidegate_policy::Secret::new(url)];
    Settings {
        urls,
        prefix: "tidegate".into(),
        timeout: Duration::from_secs(20),
        ..Settings::default()
    }
}

async fn instance(url: &str) -> Arc<Records> {
    let redis = Redis::open(settings(url), Secret::random(), None, None).await.unwrap();
    Arc::new(Records::Redis(Arc::new(redis)))
}

async fn conforms(url: &str) {
    conformance::check(instance(url).await, instance(url).await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn redis_conforms() {
    conforms(&Server::start().url()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs valkey-server"]
async fn valkey_conforms() {
    conforms(&Server::start_valkey().url()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_cluster_conforms() {
    conforms(&Cluster::start(3).url()).await;
}
