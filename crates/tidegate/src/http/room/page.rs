//! A room's page as a response.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{ACCEPT_LANGUAGE, CONTENT_SECURITY_POLICY, CONTENT_TYPE, RETRY_AFTER},
};

use crate::{
    retry::whole_seconds,
    stages::room::{
        Venue,
        front::{Page, SCRIPT, Scene},
    },
};

static LOADS_NOTHING: LazyLock<HeaderValue> = LazyLock::new(|| {
    let script = BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    let policy = format!(
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}'; \
         connect-src 'self'; img-src data:; form-action 'self'"
    );
    policy.try_into().expect("it is plain ASCII")
});

pub(super) fn response(venue: &Venue, scene: Scene<'_>, asked: &HeaderMap) -> Response<Bytes> {
    let languages = asked.get(ACCEPT_LANGUAGE).and_then(|it| it.to_str().ok()).unwrap_or("");
    let Page { html, is_built_in } = venue.page(scene, languages);
    let mut response = Response::new(Bytes::from(html));
    if let Scene::Refused(refusal) = scene {
        *response.status_mut() = StatusCode::from_u16(refusal.reason().status())
            .expect("each reason has a valid status");
        let retry = refusal.retry().after().map(|wait| (RETRY_AFTER, whole_seconds(wait).into()));
        response.headers_mut().extend(retry);
    }
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    headers.extend(is_built_in.then(|| (CONTENT_SECURITY_POLICY, LOADS_NOTHING.clone())));
    response
}
