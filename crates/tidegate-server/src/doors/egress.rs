//! A downstream's own port: what is sent to it goes on to the third party, at the agreed pace.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use tidegate::http::{Admitted, Arrival, PERMIT, Prefetched, admit, bearer, refuse};
use tidegate::{Engine, Found, PermitId};

use super::access::{Access, Purpose};
use super::gateway::is_a_proxys_word;
use crate::doors::Shared;
use crate::problem::problem;
use crate::runtime::{Client, Door, Handler, RequestBody};
use crate::upstream::{Outgoing, ProxyBody, Router, vet};

pub(super) fn door(shared: Arc<Shared>, name: Arc<str>) -> Door {
    Door::http(move || Egress {
        engine: shared.engine.clone(),
        name: name.clone(),
        router: Router::new(&shared.engine, &shared.trust, &shared.monitor, |policy| {
            policy.downstreams.iter().map(|it| (&it.name, &it.upstream)).collect()
        }),
    })
}

struct Egress {
    engine: Engine,
    name: Arc<str>,
    router: Router,
}

impl Egress {
    async fn call(
        &self,
        mut request: Request<Prefetched<RequestBody>>,
        client: &Client,
    ) -> Result<Response<ProxyBody>, Response<Bytes>> {
        let (routes, peer) = (self.router.routes(), client.address().ip());
        let downstream = routes.policy.downstream_named(&self.name);
        let listener = downstream.and_then(|it| routes.policy.downstreams[it].listener.as_ref());
        let Some((listener, route)) = listener.zip(self.router.find(&self.name, &routes)) else {
            return Err(problem(
                StatusCode::NOT_FOUND,
                "no_downstream",
                "the downstream has been removed",
            ));
        };
        let access = Access::new(listener);
        access.check(&request, peer, Purpose::Call).map_err(|denied| denied.response())?;
        vet(&mut request).map_or(Ok(()), |answer| Err(*answer))?;
        if matches!(bearer(request.headers()), Found::Value(it) if access.is_token(it.as_bytes())) {
            request.headers_mut().remove(AUTHORIZATION);
        }

        request.body_mut().read_ahead(routes.policy.max_body).await;
        let door = tidegate_policy::Door::Gateway;
        let arrival = Arrival { peer: Some(peer), door, downstream: Some(&self.name) };
        let admission = admit(&self.engine, &mut request, arrival).await.map_err(|refusal| {
            refuse(&self.engine, &refusal, std::mem::take(request.headers_mut()))
        })?;
        if client.has_left() {
            return Err(problem(StatusCode::BAD_REQUEST, "bad_request", "the client has left"));
        }
        // The addresses inside our network are no business of a third party's.
        let mut outgoing =
            Outgoing::new(request, |name| is_a_proxys_word(name, &routes.policy.client_ip));
        let mut response = route.forward(&mut outgoing, admission.without_standing(), client).await;
        // The third party knows nothing of holds, so it is the caller who settles them.
        if let Some(hold) = response.extensions_mut().remove::<PermitId>() {
            response.headers_mut().insert(PERMIT, hold.into());
        }
        Ok(response)
    }
}

impl Handler for Egress {
    type Body = ProxyBody;

    async fn handle(
        self: Rc<Self>,
        request: Request<RequestBody>,
        client: Rc<Client>,
    ) -> Response<ProxyBody> {
        let answer = self.call(request.map(Prefetched::new), &client).await;
        answer.unwrap_or_else(|own| own.map(Admitted::fixed))
    }
}
