//! An admission as the decision API's JSON.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header::CONTENT_TYPE};

use super::{rate_headers::RateHeaders, whole_millis, written::Written};
use crate::{Admission, PermitId};

/// The answer to an admitted check. The `spare` map is emptied and becomes the response's.
#[inline]
pub fn json_admission(
    admission: &Admission,
    permit: Option<PermitId>,
    mut spare: HeaderMap,
) -> Response<Bytes> {
    let mut out = Written::new();
    out.text(r#"{"verdict":""#).text(if admission.degraded() { "degrade" } else { "allow" });
    out.text(r#"","wait_ms":"#).number(whole_millis(admission.wait()));
    if let Some(standing) = admission.standing() {
        out.text(r#","scope":"#).json(standing.scope());
        out.text(r#","limit":"#).number(standing.limit());
        out.text(r#","remaining":"#).number(standing.remaining());
        out.text(r#","reset_ms":"#).number(whole_millis(standing.reset()));
    } else {
        out.text(r#","scope":null,"limit":null,"remaining":null,"reset_ms":null"#);
    }
    if let Some(permit) = permit {
        out.text(r#","permit":"#).json(&permit.to_string());
    }
    let body_length =
        out.text(if admission.replayed() { r#","replayed":true}"# } else { "}" }).0.len();

    let rate_headers = admission.standing().map(|standing| RateHeaders::write(&mut out, standing));
    let mut written = out.finish();
    spare.clear();
    spare.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    if let Some(rate_headers) = rate_headers {
        rate_headers.add_to(&mut spare, &written);
    }
    written.truncate(body_length);
    let mut response = Response::new(written);
    *response.headers_mut() = spare;
    response
}
