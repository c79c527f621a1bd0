//! The Redis protocol, so that any language with a Redis client has a fast way to ask.
//!
//! Everything that one read brings is decided in order, and answered with one write.

mod call;
mod handshake;
mod parse;
mod pipeline;
mod reply;
mod throttle;

use std::{io, mem::swap, rc::Rc, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use tidegate::Engine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::pipeline::{Late, Pipeline};
use super::access::{Access, Denied};
use crate::doors::Shared;
use crate::runtime::{Client, ClientStream, Door};

const READ_BYTES: usize = 16 * 1024;
/// With this many replies outstanding, a connection is not read until some have been sent.
const MOST_LATE: usize = 1024;
/// How long the commands of a client that has closed its side may go on. That is enough for the
/// store, and takes checks that wait for a slot out of its queue.
const LINGER: Duration = Duration::from_secs(5);

pub(super) fn door(shared: Arc<Shared>) -> Door {
    Door::raw(move |stream, client| {
        let engine = shared.engine.clone();
        async move {
            if let Err(error) = serve(&engine, stream, &client).await {
                tracing::debug!(client = %client.address(), %error, "connection failed");
            }
        }
    })
}

fn with_access<T>(engine: &Engine, read: impl FnOnce(Access<'_>) -> T) -> T {
    engine.with_policy(|policy| {
        read(Access::new(&policy.resp.as_ref().expect("a reload does not close a port").listener))
    })
}

async fn serve(engine: &Engine, mut stream: ClientStream, client: &Rc<Client>) -> io::Result<()> {
    let pipeline = Pipeline::new(engine);
    let (mut input, mut taken) = (Rc::new(Vec::new()), 0);
    let (mut late, mut output, mut in_progress) = (Late::new(), Vec::new(), None);
    let mut is_reading = true;
    with_access(engine, |access| {
        pipeline.session.borrow_mut().review(access, client.address().ip())
    });
    if pipeline.session.borrow().is_in {
        client.let_idle();
    }
    while is_reading || !late.is_empty() {
        let room = room(&mut input, std::mem::take(&mut taken));
        tokio::select! {
            biased;
            Some(replies) = late.next(), if !late.is_empty() => {
                output.extend(replies);
                while let Some(Some(replies)) = late.next().now_or_never() {
                    output.extend(replies);
                }
            }
            () = async { tokio::time::sleep(LINGER).await }, if pipeline.has_left.get() => break,
            read = stream.read_buf(room), if is_reading && late.len() < MOST_LATE => {
                let has_more = read? > 0;
                pipeline.has_left.set(!has_more);
                if has_more && is_allowed(engine, &pipeline, client) {
                    taken = pipeline.begin(&input, &mut late);
                }
                // What a stranger sends does not put off its time-out.
                if pipeline.session.borrow().is_in {
                    client.let_idle();
                    in_progress.get_or_insert_with(|| client.begin_request());
                }
                is_reading = has_more && !pipeline.session.borrow().is_over;
                if late.is_empty() {
                    swap(&mut output, &mut pipeline.replies.borrow_mut().bytes);
                } else {
                    pipeline.queue_replies(&mut late);
                }
            }
        }
        stream.write_all(&output).await?;
        stream.flush().await?;
        output.clear();
        in_progress.take_if(|_| late.is_empty());
    }
    stream.shutdown().await
}

/// Asked at each read, so that a reload shuts out those who are connected too.
#[inline]
fn is_allowed(engine: &Engine, pipeline: &Pipeline<'_>, client: &Client) -> bool {
    let mut session = pipeline.session.borrow_mut();
    let is_allowed = with_access(engine, |access| session.review(access, client.address().ip()));
    if !is_allowed {
        pipeline.replies.borrow_mut().error(format_args!("DENIED {}", Denied::Address));
    }
    is_allowed
}

/// The input without its first `taken` bytes, with room to read into. Commands that are waiting keep the old one.
#[inline]
fn room(input: &mut Rc<Vec<u8>>, taken: usize) -> &mut Vec<u8> {
    if Rc::strong_count(input) > 1 {
        *input = Rc::new(input[taken..].to_vec());
        return room(input, 0);
    }
    let input = Rc::make_mut(input);
    input.drain(..taken);
    input.reserve(if input.len() < READ_BYTES / 2 { READ_BYTES - input.len() } else { READ_BYTES });
    input
}
