//! What the stages that keep records share: the store, the clock, and work that must be finished.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
};

use super::{StoreError, census::Census, records::Records};
use crate::Clock;

/// How long a change that nobody waits for is tried again while the store fails.
const KEEP_TRYING_FOR: Duration = Duration::from_secs(30 * 60);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a clean stop waits for such changes.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Durable {
    pub records: Arc<Records>,
    pub clock: Clock,
    pub census: Census,
    /// The runtime that opened the engine. Work on memory never waits, and needs none.
    runtime: Option<Handle>,
    /// Each piece of unfinished work holds a receiver. The value says that the engine has closed.
    unfinished: watch::Sender<bool>,
}

impl Durable {
    pub fn new(records: Arc<Records>, clock: Clock) -> Self {
        let (runtime, unfinished) = (Handle::try_current().ok(), watch::Sender::new(false));
        Self { records, clock, census: Census::default(), runtime, unfinished }
    }

    /// Does as much of `work` as needs no waiting now, and the rest in the background.
    pub fn start<T>(&self, work: impl Future<Output = T> + Send + 'static) {
        let mut work = Box::pin(work);
        let entered =
            self.runtime.as_ref().filter(|_| Handle::try_current().is_err()).map(Handle::enter);
        let is_pending = work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending();
        drop(entered);
        if is_pending {
            self.spawn(work);
        }
    }

    fn spawn(&self, work: impl Future + Send + 'static) {
        let Some(runtime) = &self.runtime else { return };
        let unfinished = self.unfinished.subscribe();
        runtime.spawn(async move {
            drop(work.await);
            drop(unfinished);
        });
    }

    /// `work`, which goes on in the background if this future is dropped. What it gives is then
    /// dropped there, so a guard in it takes back what nobody came to know of.
    pub fn finish<F: Future + Send + 'static>(&self, work: F) -> Finishing<'_, F> {
        Finishing { durable: self, work: Some(Box::pin(work)) }
    }

    /// Repeats `attempt`, which must be safe to repeat, until it succeeds or there is no more time.
    pub async fn insist<T, F>(&self, what: &str, mut attempt: impl FnMut() -> F)
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let (mut pause, mut waited) = (Duration::from_millis(10), Duration::ZERO);
        while let Some(error) = attempt().await.err() {
            if waited > KEEP_TRYING_FOR || *self.unfinished.borrow() || self.runtime.is_none() {
                return tracing::error!(%error, "{what} could not be stored");
            }
            tokio::time::sleep(pause).await;
            (pause, waited) = (LONGEST_PAUSE.min(pause * 2), waited + pause);
        }
    }

    /// The same, dropping `tried` after the first attempt: an answer may wait for that one.
    pub async fn try_then_insist<T, F>(
        &self,
        what: &str,
        tried: oneshot::Sender<()>,
        mut attempt: impl FnMut() -> F,
    ) where
        F: Future<Output = Result<T, StoreError>>,
    {
        let has_failed = attempt().await.is_err();
        drop(tried);
        if has_failed {
            self.insist(what, attempt).await;
        }
    }

    /// Waits for the work in the background, before the store is closed.
    pub async fn drain(&self) {
        if self.unfinished.receiver_count() > 0 {
            let _given_up = tokio::time::timeout(GRACE, self.unfinished.closed()).await;
        }
        self.unfinished.send_replace(true);
    }
}

pub(crate) struct Finishing<'a, F: Future + Send + 'static> {
    durable: &'a Durable,
    work: Option<Pin<Box<F>>>,
}

impl<F: Future + Send + 'static> Future for Finishing<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let output = ready!(
            self.work.as_mut().expect("it is not polled after its end").as_mut().poll(context)
        );
        self.work = None;
        Poll::Ready(output)
    }
}

impl<F: Future + Send + 'static> Drop for Finishing<'_, F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| !std::thread::panicking()) {
            self.durable.spawn(work);
        }
    }
}
