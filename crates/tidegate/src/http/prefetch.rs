//! A request body that may have been read for its attributes, and still goes on whole.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use crate::Found;

/// How long a body that is needed for a decision may take in all.
const PATIENCE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(20);
/// The longest body that is read so that its request can be timed, or sent again.
const SHORT: usize = 64 * 1024;

/// A request's body as the client sent it: what [`admit`](super::admit) read of it, then the rest.
pub struct Prefetched<B: Body> {
    read: Option<Box<Read<B::Error>>>,
    rest: B,
}

struct Read<E> {
    data: Bytes,
    /// What came after the data, if the body ended.
    last: Option<Result<HeaderMap, E>>,
    ended: bool,
    is_too_large: bool,
}

impl<B: Body<Data = Bytes> + Unpin> Prefetched<B> {
    /// A body of which nothing has been read.
    #[inline]
    pub fn new(body: B) -> Self {
        Self { read: None, rest: body }
    }

    /// The whole body, or why it is not at hand.
    pub(crate) fn content(&self) -> Result<&[u8], Found<'static>> {
        match self.read.as_deref() {
            None if self.rest.is_end_stream() => Ok(&[]),
            None => Err(Found::NeedsBody),
            Some(Read { is_too_large: true, .. }) => Err(Found::TooLarge),
            Some(Read { ended: false, .. }) => Err(Found::TimedOut),
            Some(Read { last: Some(Err(_)), .. }) => Err(Found::Malformed),
            Some(Read { data, .. }) => Ok(data),
        }
    }

    /// Reads to the body's end, unless it is slow or has more than `most` bytes.
    pub(super) async fn fetch(&mut self, most: usize) {
        self.fetch_within(most, PATIENCE).await;
    }

    /// Reads a body that states a length of at most `most` bytes. Until it has been read, the end of
    /// its connection is hidden behind it.
    #[doc(hidden)]
    pub async fn read_ahead(&mut self, most: usize) {
        if self.rest.size_hint().exact().is_some_and(|length| (1..=most as u64).contains(&length)) {
            self.fetch(most).await;
        }
    }

    /// Reads a short body, and says whether all of it is at hand. One of no stated length may be a
    /// stream that waits for the answer, so it gets only a moment.
    pub(crate) async fn gather(&mut self) -> bool {
        if !self.rest.is_end_stream() {
            let patience = if self.rest.size_hint().exact().is_some() { PATIENCE } else { MOMENT };
            self.fetch_within(SHORT, patience).await;
        }
        self.content().is_ok()
    }

    /// A second body like this one, if all of it is at hand and it has no trailers.
    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(crate) fn try_clone(&self) -> Option<Self>
    where
        B: Default,
    {
        self.content().ok()?;
        let data = match self.read.as_deref() {
            Some(Read { last: Some(_), .. }) => return None,
            read => read.map(|read| read.data.clone()).unwrap_or_default(),
        };
        let read = Read { data, last: None, ended: true, is_too_large: false };
        Some(Self { read: Some(Box::new(read)), rest: B::default() })
    }

    /// The body in its own type, unless only a part of it has been read.
    #[cfg(feature = "reqwest")]
    pub(crate) fn into_plain(self) -> Result<B, Self>
    where
        B: From<Bytes>,
    {
        match self.read.as_deref() {
            Some(Read { data, last: None, ended: true, .. }) => Ok(data.clone().into()),
            Some(Read { data, ended, .. }) if *ended || !data.is_empty() => Err(self),
            _ => Ok(self.rest),
        }
    }

    async fn fetch_within(&mut self, most: usize, patience: Duration) {
        if self.read.is_some() {
            return;
        }
        let deadline = Instant::now() + patience;
        // A length that is announced is believed, so a client that waits for `100 Continue` sends nothing.
        let mut is_too_large = self.rest.size_hint().lower() > most as u64;
        let (mut data, mut last, mut ended) = (BytesMut::new(), None, false);
        while !(ended || is_too_large) {
            let Ok(frame) = timeout_at(deadline, self.rest.frame()).await else { break };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => data.extend_from_slice(&chunk),
                Some(Ok(Err(trailers))) => {
                    (last, ended) = (trailers.into_trailers().ok().map(Ok), true)
                }
                Some(Err(error)) => (last, ended) = (Some(Err(error)), true),
                None => ended = true,
            }
            is_too_large = data.len() > most;
        }
        self.read = Some(Box::new(Read { data: data.freeze(), last, ended, is_too_large }));
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Prefetched<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.read.as_deref_mut() {
            Some(read) if !read.data.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut read.data)))))
            }
            Some(read) if read.ended => {
                Poll::Ready(read.last.take().map(|last| last.map(Frame::trailers)))
            }
            _ => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match self.read.as_deref() {
            Some(read) if !read.data.is_empty() => false,
            Some(read) if read.ended => read.last.is_none(),
            _ => self.rest.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let Some(read) = &self.read else { return self.rest.size_hint() };
        // A stated length would keep HTTP/1 from sending the trailers.
        let rest = match (read.ended, &read.last) {
            (true, None) => SizeHint::with_exact(0),
            (true, Some(_)) => SizeHint::default(),
            (false, _) => self.rest.size_hint(),
        };
        rest + SizeHint::with_exact(read.data.len() as u64)
    }
}
