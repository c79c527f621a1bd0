//! `tidegate serve` itself: its flags, its ports and its limits.

use super::{GET, assert_status, in_front_of};
use crate::support::{Backend, Setup, Tidegate, Wire, client, status, statuses};

async fn with_flags(backend: &Backend, flags: &[&str]) -> Tidegate {
    let (url, fixed) = (
        backend.url(),
        ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--rate", "1/h", "--backend"],
    );
    Setup::with_arguments(&[&fixed[..], &[&url], flags].concat()).start().await
}

#[tokio::test]
async fn flags_need_no_file_and_count_by_address_unless_told_otherwise() {
    let backend = Backend::saying("ok");
    for (flags, expected) in [
        (&[][..], [200, 429, 429]),
        (&["--key", "header.x-key"], [200, 200, 429]),
        (&["--mode", "shadow"], [200; 3]),
    ] {
        let server = with_flags(&backend, flags).await;
        let requests =
            ["a", "b", "a"].map(|key| client().get(server.gateway("/")).header("x-key", key));
        assert_eq!(statuses(requests).await, expected, "{flags:?}");
    }
}

#[tokio::test]
async fn the_log_and_the_commands_find_a_server_that_has_no_file() {
    let backend = Backend::saying("ok");
    let server = with_flags(&backend, &[]).await;
    let line = server.logs(r#""message":"dashboard""#).await;
    assert!(line.contains(&server.url("admin", "/")) && line.contains("admin-token"), "{line}");
    let shown = server.run(&["status"]).await;
    assert!(String::from_utf8_lossy(&shown.stdout).contains("1 instance"), "{shown:?}");
}

#[tokio::test]
async fn a_restart_says_that_the_switch_still_overrides_its_flag() {
    let backend = Backend::saying("ok");
    let mut server = with_flags(&backend, &["--mode", "shadow"]).await;
    assert!(server.run(&["mode", "enforce"]).await.status.success());
    server.restart(rustix::process::Signal::TERM).await;
    server.logs("`tidegate mode shadow` undoes that").await;
}

#[tokio::test]
async fn a_token_that_does_not_verify_is_named_as_the_cause() {
    let server = Tidegate::start(
        "jwt: {secret: a-secret-that-is-long-enough-for-hmac}
limits: {each: {key: jwt.sub, rate: 1/s, if_missing: reject}}
services: {app: {respond: {body: ok}}}",
    )
    .await;
    let refused = client().get(server.gateway("/")).bearer_auth("a.b.c").send().await.unwrap();
    assert!(refused.text().await.unwrap().contains("it needs a valid token"));
}

#[tokio::test]
async fn a_wrong_call_or_policy_is_explained() {
    for (arguments, code, expected) in [
        (&[][..], 2, "tidegate init"),
        (&["missing.yaml"], 1, "missing.yaml"),
        (&["--backend", "http://127.0.0.1:1"], 2, "--rate"),
        (&["--backend", "http://127.0.0.1:1", "--rate", "fast"], 2, "fast"),
        (&["--backend", "ftp://127.0.0.1:1", "--rate", "1/s"], 2, "ftp"),
        (&["--backend", "http://127.0.0.1:1", "--rate", "1/s", "--key", "ipp"], 2, "ipp"),
        (&["policy.yaml", "--rate", "1/s"], 2, "cannot be used with"),
    ] {
        let (exit, said) = Setup::with_arguments(arguments).fail().await;
        assert_eq!(exit.code(), Some(code), "{said}");
        assert!(said.contains(expected), "{said}");
    }
}

#[tokio::test]
async fn a_second_instance_on_a_taken_port_fails_and_says_which() {
    let backend = Backend::saying("ok");
    let first = in_front_of(&backend, "").await;
    let taken = first.address("gateway");
    let (exit, said) =
        Setup::new(&super::policy(&backend, &format!("gateway: {{listen: '{taken}'}}")))
            .fail()
            .await;
    assert_eq!(exit.code(), Some(1));
    assert!(
        said.contains(&format!("cannot listen on {taken}")) && said.contains("gateway.listen"),
        "{said}"
    );
    assert_eq!(status(client().get(first.gateway("/"))).await, 200);
}

#[tokio::test]
async fn connections_are_spread_over_the_workers() {
    let backend = Backend::saying("ok");
    let server = in_front_of(&backend, "threads: 4").await;
    let mut open = Vec::new();
    // Each worker opens a backend connection of its own, and later requests reuse it.
    for expected in [1, 2, 3, 4, 4, 4] {
        let mut wire = Wire::connect(server.address("gateway")).await;
        wire.send(GET).await;
        assert_status(&wire.message().await, 200);
        assert_eq!(backend.connections(), expected);
        open.push(wire);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_open_file_limit_is_raised_and_running_out_is_survived() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let setup = Setup::new("services: {a: {respond: {body: ok}}}");
    let server = setup.after_shell("ulimit -S -n 100").start().await;
    let few = Rlimit { current: Some(64), maximum: Some(64) };
    let raised = prlimit(Some(server.pid()), Resource::Nofile, few).unwrap();
    assert_eq!(raised.current, getrlimit(Resource::Nofile).maximum);

    let mut crowd = Vec::new();
    for _ in 0..80 {
        crowd.push(Wire::connect(server.address("gateway")).await);
    }
    server.logs("cannot accept a connection").await;
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    last.send(GET).await;
    assert_status(&last.message().await, 200);
}
