//! Watches all of one worker's connections with one timer.

use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use super::client::Client;
use super::patience::{Order, Patience};

const QUICKEST: Duration = Duration::from_millis(20);
const SLOWEST: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Watchdog {
    watched: Vec<(Weak<Client>, Patience)>,
}

impl Watchdog {
    pub fn watch(&mut self, client: &Rc<Client>) {
        self.watched.push((Rc::downgrade(client), Patience::new(Instant::now())));
    }

    /// Closes the connections that have run out of time, forgets those that have ended, and says
    /// how soon to look again.
    pub fn patrol(&mut self) -> Duration {
        let now = Instant::now();
        let mut pause = SLOWEST;
        self.watched.retain_mut(|(client, patience)| {
            let Some(client) = client.upgrade() else { return false };
            let (port, timeouts) = (&client.seat.port, &client.timeouts);
            let order = patience.judge(client.sample(), now, timeouts);
            client.give(if port.is_cut() { Order::Abort } else { order });
            if patience.has_idled(now) {
                client.let_rest();
            }
            let shortest = timeouts.header.min(timeouts.body).min(timeouts.idle);
            pause = pause.min(if port.is_draining() { QUICKEST } else { shortest / 10 });
            true
        });
        // However many connections there are, patrols take a small share of the worker's time.
        pause.max(QUICKEST).max(now.elapsed() * 20)
    }
}
