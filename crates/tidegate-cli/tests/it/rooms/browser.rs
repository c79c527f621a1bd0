//! The whole journey in Chromium.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::support::{Browser, until};

const ADDRESS: &str = "/sale/seats?row=7#plan";

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_visitor_counts_down_waits_in_line_and_gets_what_they_asked_for() {
    let opening = Timestamp::from_second(Timestamp::now().as_second() + 600).unwrap();
    let fields =
        "key: account, admit: 9/min, ramp: 0s, message: 'Four tickets at most for each order.'";
    let browser = Browser::start().await;
    browser.resize(390, 720).await;
    let server =
        Tidegate::start(&policy(&format!("{fields}, capacity: 40, opens_at: '{opening}'"))).await;
    browser.open(&server.gateway(ADDRESS)).await;
    browser.shows("h1", "here early").await;
    let countdown = browser.text("[role=timer]").await;
    until("the countdown to run", async || browser.text("[role=timer]").await != countdown).await;
    browser.screenshot("room-early").await;
    browser.click("button").await;
    browser.shows("h1", "left the line").await;

    server.reload(&policy(&format!("{fields}, capacity: 40"))).await;
    room(&server, "pause sale").await;
    let desk = Desk::of(&server, "sale");
    let mut ahead = Vec::new();
    for number in 0..37 {
        ahead.push(desk.join(&number.to_string()).await);
    }
    browser.open(&server.gateway(ADDRESS)).await;
    browser.shows("h1", "paused").await;
    browser.eval("window.hasNotReloaded = true").await;
    let position = "[data-tidegate=position]";
    let polling = async {
        loop {
            futures_util::future::join_all(ahead.iter().map(|visit| desk.status(visit))).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let watching = async {
        browser.shows(position, "38").await;
        room(&server, "resume sale").await;
        browser.shows("h1", "in line").await;
        browser.shows("[data-tidegate=eta]", " min").await;
        until("progress", async || {
            browser.eval("document.querySelector('progress').value >= 3").await == true
        })
        .await;
        assert!(browser.text(position).await.parse::<u64>().unwrap() < 38);
        assert_eq!(browser.eval("window.hasNotReloaded").await, true);
        assert_eq!(browser.eval("document.documentElement.scrollWidth").await, 390);
        let loaded = "performance.getEntriesByType('resource').every(it => it.name.endsWith('/sale/status'))";
        assert_eq!(browser.eval(loaded).await, true);
        assert_eq!(browser.errors().await, [""; 0]);
        browser.screenshot("room-waiting").await;

        browser.prefer("dark").await;
        browser.devtools("Network.enable", json!({})).await;
        browser
            .devtools(
                "Network.setExtraHTTPHeaders",
                json!({"headers": {"Accept-Language": "zh-CN"}}),
            )
            .await;
        browser.devtools("Page.reload", json!({})).await;
        browser.shows("h1", "您正在排队").await;
        browser.screenshot("room-chinese").await;
        assert_eq!(
            room(&server, "resize sale --admit 100/s").await["joined_total"],
            39,
            "a reload keeps the place"
        );
        browser.shows("body", "the shop").await;
        assert_eq!(browser.eval("location.href").await, server.gateway(ADDRESS));
    };
    tokio::select! { () = watching => {}, () = polling => {} }
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn the_page_works_without_javascript() {
    let server = Tidegate::start(&policy("capacity: 0, ramp: 0s")).await;
    let browser = Browser::start().await;
    browser.devtools("Emulation.setScriptExecutionDisabled", json!({"value": true})).await;
    browser.open(&server.gateway(ADDRESS)).await;
    browser.shows("[data-tidegate=position]", "1").await;
    room(&server, "resize sale --capacity 1").await;
    browser.shows("body", "the shop").await;
    assert!(browser.eval("location.href").await.as_str().unwrap().contains("/sale/seats?row=7"));
    assert_eq!(room(&server, "show sale").await["joined_total"], 1);
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_post_from_a_payment_page_costs_a_visitor_inside_no_place() {
    let server = Tidegate::start(&policy("capacity: 1")).await;
    let browser = Browser::start().await;
    browser.open(&server.gateway("/sale/cart")).await;
    browser.shows("body", "the shop").await;
    // To a browser, this name is another site.
    browser.open(&server.gateway("/pay").replace("127.0.0.1", "localhost")).await;
    let form = format!("<form method=post action={}><button>Pay", server.gateway("/sale/paid"));
    browser.eval(&format!("document.body.innerHTML = '{form}'")).await;
    browser.click("button").await;
    browser.shows("body", "the shop").await;
    assert_eq!(browser.eval("location.pathname").await, "/sale/paid");
    assert_eq!(room(&server, "show sale").await["admitted_total"], 1);
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn those_who_wait_go_on_when_the_room_is_removed() {
    let server = Tidegate::start(&policy("capacity: 0")).await;
    let browser = Browser::start().await;
    browser.open(&server.gateway(ADDRESS)).await;
    browser.shows("[data-tidegate=position]", "1").await;
    // Like many sites, this one answers every address with a page.
    server.reload("services: {shop: {respond: {body: 'the shop'}}}").await;
    browser.shows("body", "the shop").await;
}
