//! Sends one attempt of a request to a set of backends.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Response, StatusCode, Version, header};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use tidegate::Permit;
use tidegate_policy::{Backend, Upstream};
use tidegate_report::live::Monitor;
use tokio::time::{Instant, Sleep, sleep_until};

use super::body::BackendBody;
use super::endpoint::{Endpoint, Link, Reuse};
use super::failure::{Cause, Failure, describe};
use super::group::Group;
use super::hop::{self, HopHeaders};
use super::http1::SendResult;
use super::http2;
use super::outgoing::Outgoing;

/// How often a request is offered again when a connection turns it away unseen.
const MOST_RESENDS: u8 = 3;
const MOST_SPARE_TIMERS: usize = 128;
/// What the `http` crate allows a target to measure.
const LONGEST_TARGET: usize = u16::MAX as usize - 1;

/// A set of backends, with one worker's connections to them.
pub(crate) struct Backends {
    group: Rc<Group>,
    timeout: Duration,
    connect_timeout: Duration,
    preserve_host: bool,
    longest_base_path: usize,
    /// The service or downstream that their calls are counted under.
    name: Arc<str>,
    monitor: Arc<Monitor>,
    spare_timers: RefCell<Vec<Pin<Box<Sleep>>>>,
}

/// How one use of a connection failed.
enum Mishap {
    /// The backend did nothing with the request.
    Unseen,
    /// A connection from the pool closed, perhaps before the request reached the backend.
    Stale,
    Failed(Cause),
}

impl Backends {
    pub(super) fn new(
        group: Rc<Group>,
        list: &[Backend],
        upstream: &Upstream,
        name: Arc<str>,
        monitor: Arc<Monitor>,
    ) -> Self {
        Self {
            group,
            timeout: upstream.timeout,
            connect_timeout: upstream.connect_timeout,
            preserve_host: upstream.preserve_host,
            longest_base_path: list
                .iter()
                .map(|backend| backend.base_path.len())
                .max()
                .unwrap_or(0),
            name,
            monitor,
            spare_timers: RefCell::default(),
        }
    }

    /// Gets a response head from one of the backends, within the `timeout`. It has lost its
    /// hop-by-hop headers, but still has any `Tidegate-*`. The permit is marked as sent just
    /// before a backend could act on the request.
    ///
    /// Addresses that cannot be reached are skipped. The request is repeated here only to make up
    /// for a pooled connection that had closed: never because of anything that a backend did with it.
    /// Before another attempt, ask [`Outgoing::can_replay`] or [`Outgoing::is_safe_to_repeat`].
    pub async fn attempt(
        &self,
        request: &mut Outgoing,
        permit: &mut Permit,
    ) -> Result<Response<BackendBody>, Failure> {
        if self.longest_base_path > 0 && !self.fits_under_base_path(request) {
            return Err(Failure { cause: Cause::BadPath, sent: false });
        }
        let call = self.monitor.call(&self.name, request.was_sent);
        let now = Instant::now();
        let mut timer = self.timer(now + self.timeout);
        let mut needs = request.needs();
        let (mut sent, mut resends) = (false, 0);
        let cause = loop {
            let chosen = self.group.next(|endpoint| endpoint.is_up());
            let pooled = chosen.as_ref().and_then(|endpoint| endpoint.take(needs, now));
            let (endpoint, link) = match (chosen, pooled) {
                (Some(endpoint), Some(link)) => (endpoint, link),
                (chosen, _) => {
                    let connect =
                        self.group.connect(chosen, needs, self.connect_timeout, timer.deadline());
                    match Box::pin(connect).await {
                        Ok(connected) => connected,
                        Err(cause) => break cause,
                    }
                }
            };
            permit.sent();
            let mishap = match self.exchange(request, endpoint, link, timer.as_mut()).await {
                Ok(response) => {
                    call.answered(response.status().as_u16());
                    request.was_sent = true;
                    self.keep_timer(timer);
                    return Ok(response);
                }
                Err(mishap) => mishap,
            };
            sent |= !matches!(mishap, Mishap::Unseen);
            resends += 1;
            match mishap {
                Mishap::Unseen if request.can_replay() && resends <= MOST_RESENDS => {}
                Mishap::Unseen => break Cause::Unreachable,
                Mishap::Stale if request.is_safe_to_repeat() && needs.reuse != Reuse::Never => {
                    needs.reuse = Reuse::Never;
                }
                Mishap::Stale => break Cause::Broken,
                Mishap::Failed(cause) => break cause,
            }
        };
        request.was_sent |= sent;
        Err(Failure { cause, sent })
    }

    /// Putting a running timer off takes no lock, as starting and stopping one each do.
    #[inline]
    fn timer(&self, deadline: Instant) -> Pin<Box<Sleep>> {
        let Some(mut timer) = self.spare_timers.borrow_mut().pop() else {
            return Box::pin(sleep_until(deadline));
        };
        timer.as_mut().reset(deadline);
        timer
    }

    #[inline]
    fn keep_timer(&self, timer: Pin<Box<Sleep>>) {
        let mut spare = self.spare_timers.borrow_mut();
        if spare.len() < MOST_SPARE_TIMERS {
            spare.push(timer);
        }
    }

    async fn exchange(
        &self,
        request: &mut Outgoing,
        endpoint: Rc<Endpoint>,
        mut link: Link,
        mut timer: Pin<&mut Sleep>,
    ) -> Result<Response<BackendBody>, Mishap> {
        let answer = match &mut link {
            Link::Http1(link) => {
                let mut answer =
                    pin!(link.start(request.for_http1(&endpoint.host, self.preserve_host)));
                let mut started = false;
                poll_fn(|cx| {
                    let first = !std::mem::replace(&mut started, true);
                    match link.poll_with(first, cx, |quiet| answer.as_mut().poll(quiet)) {
                        Poll::Ready(answer) => Poll::Ready(answer.ok_or(Cause::Broken)),
                        Poll::Pending => self.poll_timeout(request, timer.as_mut(), cx).map(Err),
                    }
                })
                .await
            }
            Link::Http2(link) => {
                let mut answer =
                    Box::pin(link.start(request.for_http2(&endpoint.host, self.preserve_host)));
                poll_fn(|cx| match answer.as_mut().poll(cx) {
                    Poll::Ready(answer) => Poll::Ready(Ok(answer)),
                    Poll::Pending => self.poll_timeout(request, timer.as_mut(), cx).map(Err),
                })
                .await
            }
        };
        match answer {
            Ok(Ok(response)) => accept(response, request, endpoint, link).map_err(Mishap::Failed),
            failed => Err(diagnose(failed, request, &endpoint, &link)),
        }
    }

    /// The time-out starts afresh whenever the backend takes more of the body, and does not run
    /// while the client is the one who is slow: that has a time-out of its own, except in gRPC.
    fn poll_timeout(
        &self,
        request: &Outgoing,
        mut timer: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<Cause> {
        loop {
            ready!(timer.as_mut().poll(cx));
            let Some(upload) = &request.upload else { return Poll::Ready(Cause::TimedOut) };
            let now = Instant::now();
            let client_is_slow = upload.is_awaiting_client() && !request.is_grpc;
            let moved_at = if client_is_slow { Some(now) } else { upload.moved_at() };
            match moved_at.map(|at| at + self.timeout) {
                Some(deadline) if deadline > now => timer.as_mut().reset(deadline),
                _ => return Poll::Ready(Cause::TimedOut),
            }
        }
    }

    /// A backend that resolves `..` would let the request climb out of its base path.
    fn fits_under_base_path(&self, request: &Outgoing) -> bool {
        let path: Vec<u8> = percent_decode_str(request.path()).collect();
        let mut segments = path.split(|byte| matches!(byte, b'/' | b'\\' | b';'));
        self.longest_base_path + request.target_length() <= LONGEST_TARGET
            && !segments.any(|segment| segment.trim_ascii() == b"..")
    }
}

#[inline]
fn accept(
    mut response: Response<Incoming>,
    request: &Outgoing,
    endpoint: Rc<Endpoint>,
    link: Link,
) -> Result<Response<BackendBody>, Cause> {
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    let protocol = if switches { headers.get(header::UPGRADE).cloned() } else { None };
    let agreed = request.upgrade.as_ref().zip(protocol.as_ref());
    if switches && !agreed.is_some_and(|(upgrade, protocol)| upgrade.is_answered_by(protocol)) {
        endpoint.request_failed("it switched to a protocol that the client did not offer");
        return Err(Cause::Broken);
    }
    if headers.contains_key(header::TRANSFER_ENCODING) {
        if hop::has_unknown_coding(headers) {
            endpoint.request_failed("it used a transfer coding other than chunked");
            return Err(Cause::Broken);
        }
        headers.remove(header::CONTENT_LENGTH);
    }
    endpoint.answered();
    if let Link::Http2(link) = &link {
        link.has_answered.set(true);
    }
    let hop_headers = HopHeaders::strip(headers, |_| false);
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, header::HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
    *response.version_mut() = Version::default();
    Ok(response.map(|incoming| BackendBody::new(incoming, hop_headers, endpoint, link, switches)))
}

#[cold]
fn diagnose(
    answer: Result<SendResult, Cause>,
    request: &Outgoing,
    endpoint: &Endpoint,
    link: &Link,
) -> Mishap {
    if let Some(fault) = request.upload.as_ref().and_then(|upload| upload.client_fault()) {
        return Mishap::Failed(fault);
    }
    let mishap = match (&answer, link) {
        (Err(Cause::TimedOut), _) => Mishap::Failed(Cause::TimedOut),
        (Ok(Err(failed)), _) if failed.message().is_some() => Mishap::Unseen,
        (Ok(Err(failed)), Link::Http2(_)) if http2::was_unprocessed(failed.error()) => {
            Mishap::Unseen
        }
        (Ok(Err(failed)), _) if failed.error().is_parse() || http2::was_reset(failed.error()) => {
            Mishap::Failed(Cause::Broken)
        }
        _ if link.was_reused() => Mishap::Stale,
        _ => Mishap::Failed(Cause::Broken),
    };
    // Whether it is closing, full or dead without a word, the next request is better off on another.
    if let (Link::Http2(link), Mishap::Unseen | Mishap::Stale | Mishap::Failed(Cause::TimedOut)) =
        (link, &mishap)
    {
        endpoint.retire(link);
    }
    let will_be_made_up_for = match mishap {
        Mishap::Unseen => matches!(link, Link::Http2(_)) || link.was_reused(),
        Mishap::Stale => request.is_safe_to_repeat(),
        Mishap::Failed(_) => false,
    };
    match answer {
        _ if will_be_made_up_for => {}
        Ok(Err(failed)) => endpoint.request_failed(describe(failed.error())),
        Err(Cause::TimedOut) => endpoint.request_failed("timed out"),
        _ => endpoint.request_failed("it closed the connection"),
    }
    mishap
}
