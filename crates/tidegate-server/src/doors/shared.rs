use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tidegate::{Clock, Engine};
use tidegate_policy::Policy;
use tidegate_report::live::Monitor;

use crate::Error;
use crate::upstream::Trust;

/// What all the doors on all the workers have in common.
pub(crate) struct Shared {
    pub engine: Engine,
    pub monitor: Arc<Monitor>,
    pub trust: Arc<Trust>,
    draining: AtomicBool,
}

impl Shared {
    pub async fn open(policy: Policy, clock: Clock) -> Result<Arc<Self>, Error> {
        let trust = Arc::new(Trust::default());
        trust.install(Trust::load(&policy)?);
        let monitor = Arc::new(Monitor::default());
        let builder = Engine::builder(policy).clock(clock).observer(monitor.clone());
        let engine = builder.open().await.map_err(Error::other)?;
        monitor.watch(&engine);
        let (mode, written) = (engine.mode(), engine.policy().mode);
        if mode != written {
            tracing::warn!(%mode, "an earlier `tidegate mode` overrides the policy; `tidegate mode {written}` undoes that");
        }
        Ok(Arc::new(Self { engine, monitor, trust, draining: AtomicBool::new(false) }))
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    /// Whether the server has begun to shut down.
    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }
}
