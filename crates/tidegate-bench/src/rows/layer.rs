//! The tower layer around a service that does nothing, beside that service alone.

use std::{convert::Infallible, future::ready};

use futures_util::FutureExt;
use http::{Request, Response};
use tidegate::{Engine, Policy};
use tower::{Layer, ServiceExt, service_fn};

use super::in_process::{BURST, RATE, ROUNDS, arrivals, string_keys, time_each};
use crate::{Result, figure::Figure, paired::paired};

pub fn run() -> Result<Vec<Figure>> {
    let rule = format!("{{key: header.x-api-key, rate: {RATE}, burst: {BURST}}}");
    let policy = Policy::from_yaml(&format!("limits: {{orders: {rule}}}"))?;
    let opening = Engine::builder(policy).in_memory().open();
    let engine = opening.now_or_never().ok_or("an engine in memory opens at once")??;
    let keys = arrivals(&string_keys('k', 10_000), 0);

    let request =
        |key: &String| Request::get("/orders/42").header("x-api-key", key).body(String::new());
    let layered = engine.layer().layer(service_fn(answer));
    let is_told = |key: &String| {
        let response = request(key).ok().and_then(|it| layered.clone().oneshot(it).now_or_never());
        response.is_some_and(|Ok(it)| it.status() == 200 && it.headers().len() == 5)
    };
    let is_answered = |key: &String| {
        let response =
            request(key).ok().and_then(|it| answer(std::hint::black_box(it)).now_or_never());
        response.is_some_and(|Ok(it)| it.status() == 200)
    };
    let pair = paired(ROUNDS, || time_each(&keys, is_told), || time_each(&keys, is_answered))?;
    Ok(vec![Figure::multiple("A request through the tower layer", "without", pair, "ns", None)])
}

fn answer<B>(
    _: Request<B>,
) -> std::future::Ready<std::result::Result<Response<String>, Infallible>> {
    ready(Ok(Response::new(String::new())))
}
