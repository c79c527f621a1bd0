//! A login server: it reports its load to the room, and lets in whoever has a pass for it.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use tidegate::rooms::{Report, Verifier, VisitorId};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::{interval, sleep},
};

use super::Error;

struct Server {
    id: &'static str,
    verifier: Verifier,
    players: Mutex<Players>,
}

#[derive(Default)]
struct Players {
    inside: HashSet<VisitorId>,
    /// Since the last report.
    arrived: Vec<VisitorId>,
}

pub async fn serve(gateway: &str, api: &str, id: &'static str, capacity: u64) -> Result<(), Error> {
    let verifier = Verifier::follow(gateway, "login").await?;
    let server = Arc::new(Server { id, verifier, players: Mutex::default() });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (http, mut every_second) = (reqwest::Client::new(), interval(Duration::from_secs(1)));
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(tokio::spawn(Arc::clone(&server).host(accepted?.0))),
            _ = every_second.tick() => {
                let mut report = server.load(capacity);
                report.address = Some(listener.local_addr()?.to_string());
                let sent = http.put(format!("{api}/v1/rooms/login/nodes/{id}")).json(&report).send();
                if let Err(error) = sent.await.and_then(reqwest::Response::error_for_status) {
                    eprintln!("{id} cannot report: {error}");
                }
            }
        }
    }
}

impl Server {
    fn players(&self) -> MutexGuard<'_, Players> {
        self.players.lock().expect("nothing panics under the lock")
    }

    fn load(&self, capacity: u64) -> Report {
        let mut players = self.players();
        let mut report = Report::new(capacity, players.inside.len() as u64);
        report.arrived = std::mem::take(&mut players.arrived);
        report
    }

    async fn host(self: Arc<Self>, socket: TcpStream) -> Result<(), Error> {
        let (mut game, mut line) = (BufReader::new(socket), String::new());
        (&mut game).take(2_048).read_line(&mut line).await?;
        // No call is made: the signature is enough. A pass can be copied, so each gets in once.
        let pass = self.verifier.verify(line.trim_end()).ok();
        let pass = pass.filter(|pass| pass.node.as_deref() == Some(self.id));
        let Some(pass) = pass.filter(|pass| self.players().inside.insert(pass.visitor)) else {
            return Ok(game.write_all(b"no entry\n").await?);
        };
        self.players().arrived.push(pass.visitor);

        if game.write_all(format!("welcome to {}\n", self.id).as_bytes()).await.is_ok() {
            let _played = tokio::io::copy(&mut game, &mut tokio::io::sink()).await;
        }
        sleep(pass.expires.duration_since(SystemTime::now()).unwrap_or_default()).await;
        self.players().inside.remove(&pass.visitor);
        Ok(())
    }
}
