//! The proxies' recipes, behind the real programs.

use reqwest::{RequestBuilder, Response};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{RESP, answer, check, envoy::TWO_QUOTAS, recipe::Proxy};
use crate::support::{client, status, statuses};

const ENVOY: &str =
    "envoy --config-path recipe.yaml --concurrency 1 --disable-hot-restart --log-level warn";

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx() {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let whole = |recipe| {
        format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary}\n{recipe} }}"
        )
    };
    let proxy =
        Proxy::start("nginx", "nginx/tidegate.conf", whole, "nginx -p . -c recipe.yaml -e stderr")
            .await;
    behaves_as_the_gateway(&proxy, true).await;
    lets_scripts_read_a_refusal(&proxy).await;
    takes_a_browser_through_a_room(&proxy).await;
    assert!(status_without_tidegate(proxy).await >= 500);
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn caddy() {
    let without_admin = |recipe| format!("{{\n\tadmin off\n}}\n{recipe}");
    let proxy = Proxy::start(
        "caddy",
        "caddy/Caddyfile",
        without_admin,
        "caddy run --adapter caddyfile --config recipe.yaml",
    )
    .await;
    behaves_as_the_gateway(&proxy, true).await;
    lets_scripts_read_a_refusal(&proxy).await;
    takes_a_browser_through_a_room(&proxy).await;
    assert!(status_without_tidegate(proxy).await >= 500);
}

#[tokio::test]
#[ignore = "needs traefik"]
async fn traefik() {
    let command = "traefik --global.checknewversion=false --entrypoints.web.address=127.0.0.1:PORT --providers.file.filename=recipe.yaml";
    let proxy = Proxy::start("traefik", "traefik/dynamic.yaml", |recipe| recipe, command).await;
    behaves_as_the_gateway(&proxy, false).await;
    lets_scripts_read_a_refusal(&proxy).await;
    takes_a_browser_through_a_room(&proxy).await;
    assert!(status_without_tidegate(proxy).await >= 500);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_ext_authz() {
    let proxy = Proxy::start(
        "envoy",
        "envoy/ext-authz.yaml",
        |recipe| recipe.replace("timeout: 6s", "timeout: 60s"),
        ENVOY,
    )
    .await;
    behaves_as_the_gateway(&proxy, true).await;
    lets_scripts_read_a_refusal(&proxy).await;
    takes_a_browser_through_a_room(&proxy).await;
    assert!(status_without_tidegate(proxy).await >= 500);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_rate_limit_filter() {
    // A debug build on a busy machine is not held to Envoy's 20 ms; the benchmark is.
    let proxy = Proxy::start(
        "envoy",
        "envoy/rate-limit.yaml",
        |recipe| recipe.replace("0.020s", "60s"),
        ENVOY,
    )
    .await;
    behaves_as_the_gateway(&proxy, true).await;
    assert_eq!(status_without_tidegate(proxy).await, 200);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_reads_the_statuses_and_metadata_of_envoyproxy_ratelimits_files() {
    let adapt = |recipe: String| {
        let margin = " ".repeat(22);
        let pool = |name| {
            format!(
                "{{actions: [generic_key: {{descriptor_key: pool, descriptor_value: {name}}}]}}"
            )
        };
        let chosen = "%DYNAMIC_METADATA(envoy.filters.http.ratelimit:metadata:route:to)%";
        let route = format!(
            "routes: [{{match: {{prefix: /ask}}, route: {{cluster: app, rate_limits: [{}, {}]}}, \
             request_headers_to_add: [header: {{key: pool, value: '{chosen}'}}]}}, ",
            pool("own"),
            pool("hired")
        );
        let settings = format!("60s\n{margin}enable_x_ratelimit_headers: DRAFT_VERSION_03");
        recipe.replace("0.020s", &settings).replace("routes: [", &route)
    };
    let proxy = Proxy::start("envoy", "envoy/rate-limit.yaml", adapt, ENVOY).await;
    proxy.tidegate.write("app.yaml", TWO_QUOTAS);
    let policy = format!(
        "gateway: {{listen: '127.0.0.1:0'}}\napi: {{listen: '127.0.0.1:0', envoy: {{config: app.yaml}}}}\n{RESP}"
    );
    proxy.tidegate.reload(&policy).await;

    let ask = || client().get(format!("{}/ask", proxy.url));
    for pool in ["own", "hired"] {
        let response = ask().send().await.unwrap();
        assert_eq!(header(&response, "x-ratelimit-remaining"), Some("0"));
        assert_eq!(proxy.backend.last_request().headers["pool"], pool);
    }
    assert_eq!(status(ask()).await, 429);
}

fn order(proxy: &Proxy, key: &str) -> RequestBuilder {
    client()
        .post(format!("{}/orders/1?note=x", proxy.url))
        .header("x-api-key", key)
        .body("one order")
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    let mut lines = response.headers().get_all(name).into_iter();
    let first = lines.next()?.to_str().unwrap();
    assert_eq!(lines.next(), None, "{name} is there twice");
    Some(first)
}

async fn behaves_as_the_gateway(proxy: &Proxy, tells_the_admitted: bool) {
    let get = |path: &str| client().get(format!("{}{path}", proxy.url));
    let unlimited = get("/").header("tidegate-degraded", "1").send().await.unwrap();
    assert_eq!(header(&unlimited, "x-ratelimit-limit"), None);
    assert_eq!(proxy.backend.last_request().headers.get("tidegate-degraded"), None);

    // One request is charged once, and the API sees that it was.
    let admitted = order(proxy, "k1").send().await.unwrap();
    assert_eq!(
        (admitted.status().as_u16(), header(&admitted, "x-ratelimit-remaining")),
        (200, tells_the_admitted.then_some("1"))
    );
    assert_eq!(admitted.text().await.unwrap(), "hello");
    assert_eq!(proxy.backend.last_request().headers["content-length"], "9");
    let same = json!({"method": "POST", "path": "/orders/2", "api_key": "k1"});
    assert_eq!(check(&proxy.tidegate, same).await.1["remaining"], 0);

    let forwarded = proxy.backend.requests().len();
    let forged = ["x-forwarded-method", "x-original-method"]
        .iter()
        .fold(order(proxy, "k1"), |request, name| request.header(*name, "GET"));
    let forged = ["x-forwarded-uri", "x-original-uri", "x-envoy-original-path"]
        .iter()
        .fold(forged, |request, name| request.header(*name, "/"));
    let refused = forged.send().await.unwrap();
    assert_eq!(
        (refused.status().as_u16(), header(&refused, "content-type")),
        (429, Some("application/json"))
    );
    assert_eq!(header(&refused, "ratelimit-policy"), Some(r#""orders";q=2;w=3600"#));
    let retry_after: u64 = header(&refused, "retry-after").unwrap().parse().unwrap();
    let body: Value = refused.json().await.unwrap();
    assert_eq!((&body["error"], &body["scope"]), (&json!("rate_limited"), &json!("orders")));
    assert_eq!(body["retry_after_ms"].as_u64().unwrap().div_ceil(1_000), retry_after);
    assert_eq!(
        status(client().post(format!("{}/x/..//Orders/%31", proxy.url)).header("x-api-key", "k1"))
            .await,
        429
    );
    assert_eq!(
        answer(client().post(format!("{}/orders/1", proxy.url))).await.1["error"],
        "missing_attribute"
    );
    assert_eq!(proxy.backend.requests().len(), forwarded);
    assert_eq!(status(order(proxy, "k2")).await, 200);

    let claiming = |address| {
        ["x-forwarded-for", "x-real-ip"]
            .iter()
            .fold(get("/login?next=/"), |request, name| request.header(*name, address))
    };
    assert_eq!(statuses([claiming("192.0.2.1"), claiming("192.0.2.2")]).await, [200, 429]);
    assert_eq!(check(&proxy.tidegate, json!({"path": "/login", "ip": "127.0.0.1"})).await.0, 429);

    assert_eq!(statuses([get("/search"), get("/search")]).await, [200, 200]);
    assert_eq!(proxy.backend.last_request().headers["tidegate-degraded"], "1");
}

async fn lets_scripts_read_a_refusal(proxy: &Proxy) {
    let refused = order(proxy, "k1").header("origin", "https://app.example").send().await.unwrap();
    assert_eq!(
        (refused.status().as_u16(), header(&refused, "access-control-allow-origin")),
        (429, Some("https://app.example"))
    );
}

async fn takes_a_browser_through_a_room(proxy: &Proxy) {
    const WANTED: &str = "/sale/a%20b?size=9&colour=red";
    let browse = async |target: &str, cookie: &str| {
        let request = client().get(format!("{}{target}", proxy.url)).header("cookie", cookie);
        request.header("accept", "text/html").send().await.unwrap()
    };
    let stopped = browse(WANTED, "").await;
    assert_eq!(stopped.status(), 303);
    let lobby = header(&stopped, "location").unwrap();
    assert!(lobby.starts_with("/.tidegate/rooms/sale/"), "{lobby}");
    let first = browse(lobby, "").await;
    assert_eq!(header(&first, "location"), Some(WANTED));
    let cookie = header(&first, "set-cookie").unwrap().split(';').next().unwrap();
    assert_eq!(browse(WANTED, cookie).await.text().await.unwrap(), "hello");
    assert!(browse(lobby, "").await.text().await.unwrap().contains("You’re in line"));
    let native = answer(client().get(format!("{}{WANTED}", proxy.url))).await;
    assert_eq!(native.1["join"], "/.tidegate/rooms/sale/join");
}

async fn status_without_tidegate(mut proxy: Proxy) -> u16 {
    proxy.tidegate.signal(Signal::KILL);
    proxy.tidegate.exit().await;
    status(order(&proxy, "k1")).await
}
