//! The response to an admitted request. Its body carries the permit, so that a stream keeps its slot.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::replay::Recording;
use super::{SIGNALS, add_rate_headers, outcome_of, remove_if_present};
use crate::{Admission, Outcome, Permit, PermitId};

/// The response header in which a backend states a request's true cost.
pub const COST: HeaderName = HeaderName::from_static("tidegate-cost");
/// The request header that gives a backend the id of its request's hold, to settle it by.
pub const PERMIT: HeaderName = HeaderName::from_static("tidegate-permit");
/// The request header, with the value `1`, that asks a backend for its cheaper answer.
pub const DEGRADED: HeaderName = HeaderName::from_static("tidegate-degraded");

pin_project! {
    /// A response body that releases its request's permit when it ends, fails or is dropped.
    #[derive(Debug)]
    pub struct Admitted<B> {
        #[pin]
        stream: Option<B>,
        fixed: Bytes,
        permit: Permit,
        recording: Option<Box<Recording>>,
    }
}

impl<B> Admitted<B> {
    /// `body`, holding `permit`.
    #[inline]
    #[doc(hidden)]
    pub fn new(body: B, permit: Permit) -> Self {
        Self { stream: Some(body), fixed: Bytes::new(), permit, recording: None }
    }

    /// These bytes in place of a stream, such as a refusal's.
    #[inline]
    pub fn fixed(bytes: Bytes) -> Self {
        Self { stream: None, fixed: bytes, permit: Permit::default(), recording: None }
    }

    /// Settles `admission` by `response`, which gains the rate headers and keeps the slots.
    ///
    /// A true cost is read from the [`COST`] header, or from an [`Outcome`] among the extensions.
    #[inline]
    pub fn response(mut admission: Admission, mut response: Response<B>) -> Response<Self>
    where
        B: Body,
    {
        let mut recording = None;
        if !admission.permit.is_empty() {
            let stated = response.extensions_mut().remove::<Outcome>();
            let outcome = outcome_of(&admission, response.status(), response.headers(), stated);
            admission.permit.answered(&outcome);
            remove_if_present(response.headers_mut(), SIGNALS);
            if let Some(claim) =
                admission.permit.0.as_mut().and_then(|entries| entries.claim.take())
            {
                let is_complete = response.body().is_end_stream();
                recording =
                    Recording::begin(claim, response.status(), response.headers(), is_complete);
            }
            #[cfg(feature = "rooms")]
            super::room::welcome(&mut admission, response.headers_mut());
        }
        remove_if_present(response.headers_mut(), COST);
        if let Some(standing) = admission.standing() {
            add_rate_headers(response.headers_mut(), standing);
        }
        response.map(|body| Self { recording, ..Self::new(body, admission.permit) })
    }

    #[inline]
    fn held_back(&self) -> Option<usize> {
        self.recording.as_ref()?.held_back()
    }

    /// Whether the rest of the body is still to be stored, for repeats of an `Idempotency-Key`.
    #[inline]
    #[doc(hidden)]
    pub fn is_being_stored(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.is_reading())
    }

    /// Waits until the store has the true cost or the refund, and the response itself if it is to be
    /// kept and has no body. One that has a body holds its own end back. Call it before answering.
    #[inline]
    pub async fn stored(&mut self) {
        if let Some(tab) = self.permit.0.as_mut().and_then(|entries| entries.tab.as_mut()) {
            tab.stored().await;
        }
        if let Some(recording) = &mut self.recording {
            std::future::poll_fn(|context| recording.poll_stored(context)).await;
        }
    }
}

impl From<PermitId> for HeaderValue {
    fn from(id: PermitId) -> Self {
        id.to_string().try_into().expect("it is hexadecimal digits")
    }
}

impl<B> Default for Admitted<B> {
    fn default() -> Self {
        Self::fixed(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for Admitted<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut stream) = this.stream.as_pin_mut() else {
            let bytes = std::mem::take(this.fixed);
            return Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes))));
        };
        let frame = match this.recording {
            None => ready!(stream.as_mut().poll_frame(cx)),
            Some(recording) => {
                let frame = ready!(recording.poll_frame(stream.as_mut(), cx));
                this.recording.take_if(|recording| !recording.is_reading());
                frame
            }
        };
        // Before the client has the last byte, so that its next request finds the slot free.
        if !this.permit.is_empty()
            && (stream.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()))
        {
            *this.permit = Permit::default();
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.held_back().is_none()
            && self.stream.as_ref().map_or(self.fixed.is_empty(), Body::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let rest = self
            .stream
            .as_ref()
            .map_or(SizeHint::with_exact(self.fixed.len() as u64), Body::size_hint);
        match self.held_back() {
            None => rest,
            Some(length) => rest + SizeHint::with_exact(length as u64),
        }
    }
}
