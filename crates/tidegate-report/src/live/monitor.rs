//! The observer. Each thread counts behind a lock of its own, which only a collection ever contends.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use thread_local::ThreadLocal;
use tidegate::{Clock, Engine, Event, Observer, Policy};
use tidegate_core::Micros;

use super::{Status, Window, history::History, metrics, refusal_log::Samples, summary::Summary};
use crate::{
    diagnosis::Diagnosis,
    sketch::Merge,
    tally::{Calls, Depth, Name, Recorder, Tally},
};

const COLLECT_EVERY: Duration = Duration::from_secs(1);

/// Counts an engine's decisions, for metrics, a sampled log of refusals, and a diagnosis.
///
/// ```
/// use std::sync::Arc;
/// use tidegate::{Engine, Policy};
/// use tidegate_report::live::Monitor;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let policy = Policy::from_yaml("limits: {all: {rate: 100/s}}")?;
/// let monitor = Arc::new(Monitor::default());
/// let engine = Engine::builder(policy).in_memory().observer(monitor.clone()).open().await?;
/// monitor.watch(&engine);
///
/// engine.check([("path", "/")]).await?;
/// assert!(monitor.metrics(&engine).contains(r#"tidegate_requests_total{verdict="allow"} 1"#));
/// # Ok(())
/// # }
/// ```
pub struct Monitor {
    threads: ThreadLocal<Thread>,
    history: Mutex<History>,
    /// Times backends, whatever time the engine keeps.
    stopwatch: Clock,
    /// Tells this instance from the others of a fleet.
    instance: u64,
}

impl Default for Monitor {
    fn default() -> Self {
        let (threads, history, stopwatch) = Default::default();
        Self { threads, history, stopwatch, instance: RandomState::new().hash_one(()) }
    }
}

/// Aligned so that no two threads write to one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Thread(Mutex<Local>);

#[derive(Default)]
struct Local {
    /// One for each policy that has decided since the last collection.
    recorders: Vec<Recorder>,
    /// By service or downstream. There are few, so a search is quicker than a hash.
    calls: Vec<(Name, Calls)>,
    samples: Samples,
}

impl Observer for Monitor {
    #[inline]
    fn decided(&self, event: &Event<'_>) {
        let Local { recorders, samples, .. } = &mut *self.local();
        let recorder = match recorders.first_mut() {
            Some(latest) if Arc::ptr_eq(&latest.policy, event.policy()) => latest,
            _ => bring_to_front(recorders, event.policy()),
        };
        if recorder.record(event, event.wait().as_micros() as Micros) {
            samples.note(event, &recorder.roles);
        }
    }
}

#[cold]
fn bring_to_front<'a>(recorders: &'a mut Vec<Recorder>, policy: &Arc<Policy>) -> &'a mut Recorder {
    match recorders.iter().position(|it| Arc::ptr_eq(&it.policy, policy)) {
        Some(place) => recorders.swap(0, place),
        None => recorders.insert(0, Recorder::new(Arc::clone(policy), Depth::LIVE)),
    }
    &mut recorders[0]
}

impl Monitor {
    /// Collects every second until `engine` is closed, which writes the refusal log, keeps the
    /// windows moving and tells a fleet of this instance. Call it inside a tokio runtime.
    pub fn watch(self: &Arc<Self>, engine: &Engine) {
        let (monitor, engine) = (Arc::clone(self), engine.clone());
        tokio::spawn(async move {
            for round in (0..).take_while(|_| !engine.is_closed()) {
                drop(monitor.collect(&engine));
                tokio::join!(tokio::time::sleep(COLLECT_EVERY), monitor.post(&engine, round));
            }
        });
    }

    /// Logs the refusals since the last lines. Call it once the last request has ended.
    pub fn finish(&self, engine: &Engine) {
        self.collect(engine).log.write_last(engine.clock().now());
    }

    /// Starts timing a call to a backend of the service or downstream `name`.
    #[inline]
    #[doc(hidden)]
    pub fn call<'a>(&'a self, name: &'a str, is_retry: bool) -> Call<'a> {
        self.count_call(name, |calls| {
            *(if is_retry { &mut calls.retries } else { &mut calls.first_tries }) += 1;
        });
        Call { monitor: self, name, started: self.stopwatch.now(), status: None }
    }

    /// This instance's metrics, in the text format of [`METRICS_TYPE`](super::METRICS_TYPE).
    pub fn metrics(&self, engine: &Engine) -> String {
        let (policy, history) = (engine.policy(), self.collect(engine));
        let recent = Summary::new(engine, &history, Window::Recent);
        let (total, (_, day)) = (history.total.clone(), history.of(Window::Day).sum());
        drop(history);
        let recent = Status::new(engine, Window::Recent, vec![recent]);
        metrics::render(engine, &total, &recent, &Diagnosis::new(&policy, engine.mode(), &day))
    }

    /// What has happened in `window`, on every instance that shares the engine's store.
    #[doc(hidden)]
    pub async fn status(&self, engine: &Engine, window: Window) -> Status {
        let notes = match engine.bulletin(self.instance) {
            Some(bulletin) => bulletin.read(window as u8).await,
            None => Ok(Vec::new()),
        };
        let own = Summary::new(engine, &self.collect(engine), window);
        let others = notes.iter().flatten().filter_map(|note| Summary::from_bytes(note));
        let status = Status::new(engine, window, [own].into_iter().chain(others).collect());
        Status {
            store_error: notes.err().map(|error| error.to_string()).or(status.store_error),
            ..status
        }
    }

    async fn post(&self, engine: &Engine, round: u64) {
        let Some(bulletin) = engine.bulletin(self.instance) else { return };
        for window in [Window::Recent, Window::Day] {
            if round.is_multiple_of(window.posted_every()) {
                let summary = Summary::new(engine, &self.history.lock(), window);
                // The store reports its own outages, and the next round tries again.
                _ = bulletin.post(window as u8, summary.to_bytes()).await;
            }
        }
    }

    #[inline]
    fn local(&self) -> MutexGuard<'_, Local> {
        self.threads.get_or_default().0.lock()
    }

    #[inline]
    fn count_call(&self, name: &str, count: impl FnOnce(&mut Calls)) {
        let calls = &mut self.local().calls;
        let place = calls.iter().position(|(known, _)| **known == *name).unwrap_or_else(|| {
            calls.push((name.into(), Calls::default()));
            calls.len() - 1
        });
        count(&mut calls[place].1);
    }

    /// Moves every thread's counts into the history.
    fn collect(&self, engine: &Engine) -> MutexGuard<'_, History> {
        let mut history = self.history.lock();
        let policy = engine.policy();
        let (mut tally, mut seconds) = (Tally::default(), Vec::new());
        for thread in &self.threads {
            let Local { recorders, calls, samples } = &mut *thread.0.lock();
            for recorder in recorders.iter_mut() {
                recorder.empty_into(&mut tally);
                seconds.extend(recorder.seconds());
            }
            recorders.retain(|recorder| Arc::ptr_eq(&recorder.policy, &policy));
            for (name, calls) in calls {
                tally.counts.calls.entry(name.clone()).or_default().absorb(&mem::take(calls));
            }
            history.log.take(samples);
        }
        history.add(engine.clock().now(), policy, tally, &seconds);
        history
    }
}

/// A call to a backend, in flight until this is dropped.
#[must_use]
pub struct Call<'a> {
    monitor: &'a Monitor,
    name: &'a str,
    started: Micros,
    status: Option<u16>,
}

impl Call<'_> {
    /// The head of the response has come.
    #[inline]
    pub fn answered(mut self, status: u16) {
        self.status = Some(status);
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        let took = self.monitor.stopwatch.now().saturating_sub(self.started);
        self.monitor.count_call(self.name, |calls| {
            calls.ended[self.status.map_or(0, |status| usize::from(status / 100).clamp(1, 5))] += 1;
            calls.latency.record(took);
        });
    }
}
