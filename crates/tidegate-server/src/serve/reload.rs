//! Keeps a running server in step with its policy file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tidegate_policy::Policy;
use tokio::signal::unix::Signal;

use super::server::Server;
use super::watch::{self, Change, Watch};
use crate::Error;
use crate::runtime::aside;

pub(super) struct Reloader {
    path: PathBuf,
    watch: Watch,
    failure: Option<Failure>,
}

/// A failed load is tried again, since its cure may be a file that only the refused policy names.
struct Failure {
    message: String,
    retry_at: Instant,
}

impl Reloader {
    /// Loads the policy for the first time.
    pub fn load(path: &Path) -> Result<(Policy, Self), Error> {
        let began = SystemTime::now();
        let policy = Policy::from_file(path)?;
        let mut watch = Watch::default();
        watch.follow(&policy.files, began);
        Ok((policy, Self { path: path.into(), watch, failure: None }))
    }

    pub async fn run(mut self, server: &Server, hangups: &mut Signal) -> ! {
        loop {
            let hangup = tokio::time::timeout(watch::PERIOD, hangups.recv()).await.is_ok();
            let change = self.watch.poll();
            if hangup || change == Change::Settled {
                // A new cause is news, even if the load fails as it did before.
                self.failure = None;
            } else if change == Change::UnderWay
                || self.failure.as_ref().is_none_or(|failure| Instant::now() < failure.retry_at)
            {
                continue;
            }
            self.reload(server).await;
        }
    }

    async fn reload(&mut self, server: &Server) {
        let began = Instant::now();
        let Err(error) = self.try_reload(server).await else {
            self.failure = None;
            return tracing::info!(policy = %self.path.display(), "reloaded");
        };
        let message = error.to_string();
        if self.failure.as_ref().is_none_or(|failure| failure.message != message) {
            tracing::error!("not reloaded; the old policy stays in force: {message}");
        }
        let pause = (began.elapsed() * 20).max(Duration::from_secs(1));
        self.failure = Some(Failure { message, retry_at: Instant::now() + pause });
    }

    async fn try_reload(&mut self, server: &Server) -> Result<(), Error> {
        self.watch.mark_loaded();
        let (path, began) = (self.path.clone(), SystemTime::now());
        // `generate > policy.yaml` empties the file first, and an empty policy would drop all state.
        if std::fs::metadata(&path).is_ok_and(|file| file.len() == 0) {
            return Err(Error::other(format!("{} is empty", path.display())));
        }
        let load = aside(move || Policy::from_file(path));
        let policy = load.await.map_err(Error::other)??;
        let files = policy.files.clone();
        server.reload(policy)?;
        self.watch.follow(&files, began);
        Ok(())
    }
}
