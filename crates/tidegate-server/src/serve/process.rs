//! The server as a whole process, which answers to signals.

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_policy::Policy;
use tokio::signal::unix::{SignalKind, signal};

use super::reload::Reloader;
use super::server::Server;
use crate::Error;

/// Where the policy comes from.
pub enum Source {
    /// A file, which is loaded again when it or a file that it names changes, and on SIGHUP.
    File(PathBuf),
    /// A policy that never changes.
    Fixed(Box<Policy>),
}

/// Serves until SIGTERM or SIGINT, and then drains. A second signal cuts the drain short.
///
/// # Errors
/// The server could not start, or could not save its state.
pub fn run(source: Source) -> Result<(), Error> {
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::Start)?;
    let outcome = runtime.block_on(serve(source));
    runtime.shutdown_background();
    outcome
}

async fn serve(source: Source) -> Result<(), Error> {
    let listen = |kind| signal(kind).map_err(Error::Start);
    let mut hangups = listen(SignalKind::hangup())?;
    let (policy, reloader) = match source {
        Source::File(path) => Reloader::load(&path).map(|(policy, it)| (policy, Some(it)))?,
        Source::Fixed(policy) => (*policy, None),
    };
    let mut terminations = listen(SignalKind::terminate())?;
    let mut interrupts = listen(SignalKind::interrupt())?;
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminations.recv() => {}
            _ = interrupts.recv() => {}
        }
    };

    let server = tokio::select! {
        server = Server::start(policy) => server?,
        () = told_to_stop() => return Ok(()),
    };
    tracing::info!(version = %env!("CARGO_PKG_VERSION"), "ready");
    match reloader {
        Some(reloader) => tokio::select! {
            () = told_to_stop() => {}
            _ = reloader.run(&server, &mut hangups) => {}
        },
        None => told_to_stop().await,
    }
    tracing::info!("draining; a second signal stops at once");
    server.drain(told_to_stop()).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Allows this process all the sockets that it may have. The usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses to set none.
    let current = limit.maximum.or(Some(10_240)).max(limit.current);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
