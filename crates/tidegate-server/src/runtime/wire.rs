//! A client's stream as hyper gets it. It can be read ahead of hyper, and taken back still open.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::client::Client;
use super::door::ClientStream;
use super::patience::Order;
use super::socket::Traffic;

pub(super) struct Wire {
    stream: ClientStream,
    traffic: Arc<Traffic>,
    /// Read from the stream, and not yet by hyper.
    pub unread: Bytes,
}

impl Wire {
    pub fn new(stream: ClientStream, client: &Client) -> Self {
        Self { stream, traffic: client.traffic.clone(), unread: Bytes::new() }
    }

    /// Adds to what is unread, and holds no buffer while it waits. It gives `false` if the client
    /// has closed, or if the connection is to finish.
    pub async fn read_ahead(&mut self, client: &Client) -> io::Result<bool> {
        poll_fn(|cx| {
            let mut room = [MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut room);
            let is_quiet = Pin::new(&mut self.stream).poll_read(cx, &mut read)?.is_pending();
            if is_quiet && client.order.get() == Order::Serve {
                return Poll::Pending;
            }
            self.unread = [&self.unread, read.filled()].concat().into();
            Poll::Ready(Ok(!read.filled().is_empty()))
        })
        .await
    }
}

impl AsyncRead for Wire {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.traffic.stays_open.get() {
            self.traffic.is_closing.set(true);
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
        }
        Poll::Ready(Ok(()))
    }
}
