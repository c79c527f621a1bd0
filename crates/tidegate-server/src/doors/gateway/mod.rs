//! The reverse proxy in front of the services.

mod forwarded;
mod outlast;

pub(super) use forwarded::is_a_proxys_word;

use std::rc::Rc;
use std::sync::Arc;

use http::{Request, Response, StatusCode};
use http_body::Body;
use tidegate::Engine;
use tidegate::http::{Arrival, PERMIT, Prefetched, admit, is_room_call, refuse, room_call};

use self::outlast::Outlasting;
use super::access::{Access, Denied};
use crate::doors::Shared;
use crate::grpc;
use crate::runtime::{Client, Door, Handler, RequestBody};
use crate::upstream::{Outgoing, Router, vet};

pub(super) fn door(shared: Arc<Shared>) -> Door {
    Door::http(move || Gateway {
        engine: shared.engine.clone(),
        router: Router::new(&shared.engine, &shared.trust, &shared.monitor, |policy| {
            policy.services.iter().map(|service| (&service.name, &service.upstream)).collect()
        }),
    })
}

struct Gateway {
    engine: Engine,
    router: Router,
}

impl Handler for Gateway {
    type Body = Outlasting;

    #[inline]
    fn handle(
        self: Rc<Self>,
        request: Request<RequestBody>,
        client: Rc<Client>,
    ) -> impl Future<Output = Response<Outlasting>> + 'static {
        let mut request = request.map(Prefetched::new);
        async move {
            if let Some(answer) = vet(&mut request) {
                return answer.map(Outlasting::fixed);
            }
            // Taken first, so that a request that waits through a reload keeps its service.
            let routes = self.router.routes();
            let peer = client.address().ip();
            if routes.policy.gateway.as_ref().is_some_and(|port| !Access::new(port).allows(peer)) {
                return Denied::Address.response().map(Outlasting::fixed);
            }
            let arrival = Arrival { door: tidegate_policy::Door::Gateway, ..peer.into() };
            if is_room_call(&self.engine, request.uri().path()) {
                let answer = Box::pin(room_call(&self.engine, &mut request, arrival));
                return answer.await.map(Outlasting::fixed);
            }
            let admission = match admit(&self.engine, &mut request, arrival).await {
                Ok(admission) => admission,
                Err(refusal) => {
                    let headers = std::mem::take(request.headers_mut());
                    return refuse(&self.engine, &refusal, headers).map(Outlasting::fixed);
                }
            };
            if !request.body().is_end_stream() && client.has_left() {
                return own_answer(
                    &request,
                    StatusCode::BAD_REQUEST,
                    "bad_request",
                    "the client has left",
                );
            }
            let Some(route) = admission.service().and_then(|name| self.router.find(name, &routes))
            else {
                return own_answer(
                    &request,
                    StatusCode::NOT_FOUND,
                    "no_service",
                    "no service matches the request",
                );
            };

            let client_ip = &routes.policy.client_ip;
            let is_trusted = client_ip.trusted_proxies.contains(peer);
            let distrusted = |name: &str| !is_trusted && is_a_proxys_word(name, client_ip);
            let mut outgoing = Outgoing::new(request, distrusted);
            forwarded::add(&mut outgoing.headers, &client);
            if let Some(hold) = admission.permit.hold() {
                outgoing.headers.insert(PERMIT, hold.into());
            }
            if admission.permit.stores_response() {
                return Box::pin(outlast::forward(route, outgoing, admission, client)).await;
            }
            let mut response = route.forward(&mut outgoing, admission, &client).await;
            response.body_mut().stored().await;
            response.map(Outlasting::from)
        }
    }
}

#[cold]
fn own_answer<B>(
    request: &Request<B>,
    status: StatusCode,
    code: &str,
    message: &'static str,
) -> Response<Outlasting> {
    let is_call = grpc::is_call(request.version(), request.headers());
    grpc::problem_for(is_call, status, code, message).map(Outlasting::fixed)
}
