//! One connection's commands: begun in order of arrival, and answered in that order.
//!
//! A command that must wait holds up neither the replies before it nor the work of those behind it.
//! So a pipeline shares one commit to disk, and a client that sends everything down one connection
//! can settle the permit for whose slot its next check is waiting.

use std::{
    cell::{Cell, RefCell},
    future::ready,
    mem::take,
    rc::Rc,
    task::{Context, Waker},
};

use futures_util::{FutureExt, future::LocalBoxFuture, stream::FuturesOrdered};
use tidegate::Engine;
use tokio::{sync::Mutex, task::coop::unconstrained};

use super::{
    call::Call,
    handshake::Session,
    parse::{self, NoCommand},
    reply::Replies,
};
use crate::doors::boxed;

/// The replies that cannot be sent yet, in order.
pub(super) type Late<'p> = FuturesOrdered<LocalBoxFuture<'p, Vec<u8>>>;

pub(super) struct Pipeline<'e> {
    engine: &'e Engine,
    pub session: RefCell<Session>,
    /// The replies since the last command that had to wait.
    pub replies: RefCell<Replies>,
    /// Whether the client has closed its side.
    pub has_left: Cell<bool>,
    /// How much of the input has been begun.
    taken: Cell<usize>,
    /// How many commands have had to wait.
    waits: Cell<u64>,
    /// Held while a permit is being ended, since what follows must see what that gave back.
    ending: Mutex<()>,
}

impl<'e> Pipeline<'e> {
    pub fn new(engine: &'e Engine) -> Self {
        Self {
            engine,
            session: RefCell::default(),
            replies: RefCell::default(),
            has_left: Cell::new(false),
            taken: Cell::new(0),
            waits: Cell::new(0),
            ending: Mutex::new(()),
        }
    }

    /// Begins every whole command in `input`, and says how many bytes they were.
    pub fn begin<'p>(&'p self, input: &Rc<Vec<u8>>, late: &mut Late<'p>) -> usize {
        loop {
            let mut run = boxed(|| self.run(Rc::clone(input), !late.is_empty()));
            if run.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready() {
                return self.taken.take();
            }
            self.waits.update(|waits| waits + 1);
            self.queue_replies(late);
            late.push_back(run);
        }
    }

    /// Puts the replies that are ready behind those that are not.
    pub fn queue_replies<'p>(&'p self, late: &mut Late<'p>) {
        let bytes = take(&mut self.replies.borrow_mut().bytes);
        if !bytes.is_empty() {
            late.push_back(Box::pin(ready(bytes)));
        }
    }

    /// Answers commands into `replies` until one has to wait. It then leaves the rest of the input
    /// to another run, and gives that one's reply when it has it.
    async fn run(&self, input: Rc<Vec<u8>>, is_behind: bool) -> Vec<u8> {
        let (mut rest, waits) = (&input[self.taken.get()..], self.waits.get());
        while !self.session.borrow().is_over {
            let words = match parse::command(&mut rest) {
                Ok(words) => words,
                Err(NoCommand::Incomplete) => break,
                Err(NoCommand::Broken(cause)) => {
                    self.replies.borrow_mut().error(format_args!("ERR Protocol error: {cause}"));
                    self.session.borrow_mut().is_over = true;
                    break;
                }
            };
            self.taken.set(input.len() - rest.len());
            let Some(name) = words.first() else { continue };
            let Some(call) = Call::named(name).filter(|_| self.session.borrow().is_in) else {
                self.session.borrow_mut().answer(
                    self.engine,
                    &words,
                    &mut self.replies.borrow_mut(),
                );
                continue;
            };
            let resp3 = self.replies.borrow().resp3;
            let mut ending = None;
            if is_behind || call.is_about_a_permit() {
                // Tokio's budget could otherwise put it off without giving it a place in line.
                ending = Some(unconstrained(self.ending.lock()).await);
            }
            let _ending = ending.filter(|_| call.is_about_a_permit());
            let answer = call.run(self.engine, &words[1..], &self.has_left).await;
            if self.waits.get() != waits {
                let mut own = Replies { bytes: Vec::with_capacity(128), resp3 };
                answer.write(&mut own);
                return own.bytes;
            }
            answer.write(&mut self.replies.borrow_mut());
        }
        Vec::new()
    }
}
