//! TLS, and the ACL user of the manual.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tidegate_testbed::{Cluster, Sentinels, Server};

use super::{check, passes};
use crate::support::{Setup, client, status, until};

const RULES: &str = "attributes: {tenant: {}}
limits:
  bucket: {key: tenant, rate: 3/h, refund_on: 5xx}
  log: {key: tenant, rate: 9/h, algorithm: sliding-log, refund_on: 5xx}
  busy: {key: tenant, concurrency: 9}
quotas: {calls: {key: tenant, limit: 9, period: day, hold: {}}}";

/// `ca.pem`, and `cert.pem` for 127.0.0.1 with its `key.pem`.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert =
            CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &issuer).unwrap();
        let folder = TempDir::new().unwrap();
        for (name, pem) in
            [("ca", issuer.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())]
        {
            fs::write(folder.path().join(format!("{name}.pem")), pem).unwrap();
        }
        Self(folder)
    }

    fn for_redis(&self) -> String {
        let at = self.0.path().display();
        format!(
            "tls-port TLS_PORT\ntls-ca-cert-file {at}/ca.pem\ntls-cert-file {at}/cert.pem\ntls-key-file {at}/key.pem"
        )
    }

    fn for_policy(&self) -> String {
        let at = self.0.path().display();
        format!("tls: {{ca: {at}/ca.pem, cert: {at}/cert.pem, key: {at}/key.pem}}")
    }
}

/// Makes the user that docs/fleet.md gives.
fn add_user(server: &Server) {
    let manual = include_str!("../../../../../docs/fleet.md");
    let command = manual.split_once("ACL SETUSER").unwrap().1.split_once("```").unwrap().0;
    let words: Vec<_> = command.split_whitespace().filter(|word| *word != "\\").collect();
    let words = words.join(" ").replace('\'', "").replace("PASSWORD", "p@ss/word");
    server.run::<()>(&format!("ACL SETUSER {words}"));
}

fn setup(url: &str, tls: &str) -> Setup {
    let url = url.replace("://", "://tidegate:p%40ss%2Fword@");
    Setup::new(&format!("store: {{redis: '{url}', timeout: 20s, {tls}}}\n{RULES}"))
}

/// Uses every kind of state, and finds that the user was denied nothing.
async fn works(setup: Setup, servers: &[&Server]) {
    servers.iter().copied().for_each(add_user);
    let server = setup.start().await;
    for tenant in ["a", "b", "c", "d"] {
        let (_, admission) = check(&server, json!({"tenant": tenant})).await;
        let cancel = format!("/v1/permits/{}/cancel", admission["permit"].as_str().unwrap());
        assert!(status(client().post(server.url("api", &cancel))).await < 300);
        assert_eq!(passes(&server, 5, tenant).await, 3);
    }
    assert!(!server.log().contains("ss%2Fword") && !server.log().contains("ss/word"));
    for server in servers {
        assert!(server.run::<String>("CLIENT LIST").contains("user=tidegate"));
        let denied: Vec<redis::Value> = server.run("ACL LOG");
        assert!(denied.is_empty(), "{denied:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_user_with_the_least_rights_works_over_mutual_tls() {
    let authority = Authority::new();
    let redis = Server::with(&authority.for_redis());
    let url = format!("rediss://127.0.0.1:{}/3", redis.tls_port());
    works(setup(&url, &authority.for_policy()), &[&redis]).await;

    for (setup, cause) in [
        (setup(&url, &Authority::new().for_policy()), "certificate"),
        (setup(&url.replace("rediss", "redis"), ""), "Redis at 127.0.0.1"),
    ] {
        let (exit, log) = setup.fail().await;
        assert!(exit.code() == Some(1) && log.contains(cause), "{log}");
    }
    redis.run::<()>("ACL SETUSER tidegate resetpass >another");
    let (_, log) = setup(&url, &authority.for_policy()).fail().await;
    assert!(log.to_lowercase().contains("password") && !log.contains("ss/word"), "{log}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_same_on_a_cluster() {
    let authority = Authority::new();
    let cluster = Cluster::with(3, &(authority.for_redis() + "\ntls-cluster yes"));
    let url = format!("rediss://127.0.0.1:{}", cluster.shards[0].tls_port());
    works(setup(&url, &authority.for_policy()), &Vec::from_iter(&cluster.shards)).await;
}

#[tokio::test]
#[ignore = "needs redis-sentinel"]
async fn the_same_user_behind_a_sentinel_that_has_a_password_of_its_own() {
    let set = Sentinels::start();
    set.sentinel.run::<()>("ACL SETUSER default >watchword");
    works(setup(&(set.url() + "?sentinel_password=watchword"), ""), &[&set.primary]).await;
}

#[tokio::test]
#[ignore = "needs redis-sentinel"]
async fn the_same_over_tls_to_a_sentinel_and_through_its_failover() {
    let authority = Authority::new();
    let mut set = Sentinels::with(&(authority.for_redis() + "\ntls-replication yes"));
    let url = format!("rediss+sentinel://127.0.0.1:{}/main", set.sentinel.tls_port());
    works(setup(&url, &authority.for_policy()), &[&set.primary]).await;

    add_user(&set.replica);
    let mut server = setup(&url, &authority.for_policy()).start().await;
    let moved = server.logs_after("the store has moved", || set.primary.kill()).await;
    assert!(moved.contains(&format!(":{}", set.replica.tls_port())), "{moved}");
    until("a quota to be charged again", async || passes(&server, 1, "e").await == 1).await;

    // A certificate that is not trusted is a mistake, even where an outage would be borne.
    server.signal(Signal::KILL);
    server.exit().await;
    fs::copy(Authority::new().0.path().join("ca.pem"), authority.0.path().join("ca.pem")).unwrap();
    let refused = server.run(&["serve"]).await;
    assert!(String::from_utf8_lossy(&refused.stderr).contains("certificate"), "{refused:?}");
}
