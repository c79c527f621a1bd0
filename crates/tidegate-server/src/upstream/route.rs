//! Where a service's or a downstream's requests go, on one worker.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use tidegate::Engine;
use tidegate::http::fixed_response;
use tidegate_policy::{Backend, FixedResponse, Policy, Upstream};
use tidegate_report::live::Monitor;

use super::attempt::Backends;
use super::pool::Pool;
use super::trust::Trust;

/// A policy's [`Upstream`], ready for use.
pub(crate) struct Route {
    pub(super) engine: Engine,
    pub(super) target: Target,
    /// Where the degraded path goes, if not to the same place.
    pub(super) degraded: Option<Target>,
}

impl Route {
    fn new(engine: &Engine, name: &Arc<str>, upstream: &Upstream, pool: &Pool) -> Self {
        let target = |list: &[Backend], respond: &Option<FixedResponse>| match respond {
            Some(response) => Target::Fixed(Fixed(fixed_response(response))),
            None => Target::Backends(pool.backends(name, list, upstream)),
        };
        let degraded = upstream.degraded.as_ref();
        Self {
            engine: engine.clone(),
            target: target(&upstream.backends, &upstream.respond),
            degraded: degraded
                .filter(|path| path.respond.is_some() || !path.backends.is_empty())
                .map(|path| target(&path.backends, &path.respond)),
        }
    }
}

pub(super) enum Target {
    Backends(Backends),
    Fixed(Fixed),
}

pub(super) struct Fixed(Response<Bytes>);

impl Fixed {
    pub fn response(&self) -> Response<Bytes> {
        self.0.clone()
    }
}

/// The routes of one policy, by name.
pub(crate) struct Routes {
    pub policy: Arc<Policy>,
    by_name: HashMap<Arc<str>, Rc<Route>, ahash::RandomState>,
}

/// The services or downstreams that a door forwards to.
type Select = fn(&Policy) -> Vec<(&Arc<str>, &Upstream)>;

/// Follows the policy through reloads, for one door on one worker.
pub(crate) struct Router {
    engine: Engine,
    select: Select,
    pool: Rc<Pool>,
    current: RefCell<Rc<Routes>>,
}

impl Router {
    pub fn new(
        engine: &Engine,
        trust: &Arc<Trust>,
        monitor: &Arc<Monitor>,
        select: Select,
    ) -> Self {
        let pool = Pool::new(trust.clone(), monitor.clone());
        let current = RefCell::new(build(engine, select, &pool));
        Self { engine: engine.clone(), select, pool, current }
    }

    /// The routes of the policy in force.
    #[inline]
    pub fn routes(&self) -> Rc<Routes> {
        let mut current = self.current.borrow_mut();
        if !self.engine.with_policy(|policy| Arc::ptr_eq(policy, &current.policy)) {
            *current = build(&self.engine, self.select, &self.pool);
        }
        current.clone()
    }

    /// The route that an admission names. `before` was taken just before the decision; if a reload
    /// came between the two, the name may be one of the newer policy.
    #[inline]
    pub fn find(&self, name: &str, before: &Routes) -> Option<Rc<Route>> {
        before.by_name.get(name).cloned().or_else(|| self.routes().by_name.get(name).cloned())
    }
}

fn build(engine: &Engine, select: Select, pool: &Pool) -> Rc<Routes> {
    let policy = engine.policy();
    let named = select(&policy).into_iter();
    let by_name = named
        .map(|(name, upstream)| (name.clone(), Rc::new(Route::new(engine, name, upstream, pool))))
        .collect();
    Rc::new(Routes { policy, by_name })
}
