//! HTTP requests in, HTTP answers out: what the gateway and the tower layer are both made of.
//!
//! Use it to put the engine into a server that tower does not fit:
//!
//! ```
//! use bytes::Bytes;
//! use http::{Request, Response};
//! use http_body_util::Full;
//! use tidegate::{Engine, http::{Admitted, Arrival, Prefetched, admit, refuse}};
//!
//! async fn serve(engine: &Engine, request: Request<Full<Bytes>>, peer: std::net::IpAddr) -> Response<Admitted<Full<Bytes>>> {
//!     let mut request = request.map(Prefetched::new);
//!     match admit(engine, &mut request, Arrival::from(peer)).await {
//!         Ok(mut admission) => {
//!             admission.permit.sent();
//!             Admitted::response(admission, Response::new(Full::from("hello")))
//!         }
//!         Err(refusal) => refuse(engine, &refusal, request.into_parts().0.headers).map(Admitted::fixed),
//!     }
//! }
//! ```

mod admitted;
mod agree;
mod client_ip;
mod fields;
mod form;
mod json;
mod outcome;
mod page;
mod prefetch;
mod pushback;
mod rate_headers;
mod refusal;
mod replay;
#[cfg(feature = "rooms")]
mod room;
mod verdict;
mod view;
mod written;

pub use admitted::{Admitted, COST, DEGRADED, PERMIT};
pub(crate) use fields::remove_if_present;
pub use prefetch::Prefetched;
pub use refusal::refuse;
pub use view::{Arrival, admit};

// For Tidegate's own server.
#[cfg(feature = "rooms")]
#[doc(hidden)]
pub use room::{is_room_call, room_call, room_redirect};
#[doc(hidden)]
pub use {
    crate::retry::whole_millis,
    client_ip::client_ip,
    fields::{bearer, cookie, header},
    form::urlencoded,
    outcome::{SIGNALS, outcome_of, parse_signals},
    rate_headers::{add_rate_headers, list_rate_headers},
    refusal::{fallback_response, fixed_response, json_refusal},
    verdict::json_admission,
};
