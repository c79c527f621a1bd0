//! The files of `recipes/`, run as they are but for their ports.

use std::{
    fs::File,
    iter::repeat_with,
    net::TcpListener,
    path::Path,
    process::{Child, Command},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use tempfile::TempDir;

use crate::support::{Backend, Setup, Tidegate, client, until};

fn text(file: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../recipes").join(file))
        .unwrap()
}

/// The recipes' policy, with `more` among the settings of both of its ports.
pub async fn tidegate(proxy: &str, more: &str) -> Tidegate {
    let on_any_port = format!(":0\"\n  {more}");
    let policy = text("tidegate.yaml")
        .replace(":8600\"", &on_any_port)
        .replace(":8602\"", &on_any_port)
        .replace(":8603", ":0");
    Setup::new(&policy).env("PROXY", proxy).start().await
}

/// A recipe whose ports are `server`'s, and `others`.
pub fn aimed_at(server: &Tidegate, file: &str, others: &[(&str, u16)]) -> String {
    let ours = [("8600", "api"), ("8602", "resp"), ("8603", "gateway")]
        .map(|(port, door)| (port, server.address(door).port()));
    // In two steps, since a new port may spell an old one.
    let ports = || ours.iter().chain(others).enumerate();
    let marked = ports()
        .fold(text(file), |text, (index, (old, _))| text.replace(old, &format!("<port {index}>")));
    ports().fold(marked, |text, (index, (_, new))| {
        text.replace(&format!("<port {index}>"), &new.to_string())
    })
}

/// A proxy binds its port late, so it gets one below those that the system hands to other tests meanwhile.
fn unclaimed_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + (std::process::id() % 500 * 20 + TRIED.fetch_add(1, Relaxed)) as u16;
    repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// A real proxy in front of a backend, asking Tidegate.
pub struct Proxy {
    pub url: String,
    pub backend: Backend,
    pub tidegate: Tidegate,
    process: Child,
    folder: TempDir,
}

impl Proxy {
    /// Runs `command` in a folder with the recipe as `recipe.yaml`, after `adapt`. `PORT` in the command is the proxy's.
    pub async fn start(
        dialect: &str,
        file: &str,
        adapt: impl Fn(String) -> String,
        command: &str,
    ) -> Self {
        let (tidegate, backend, folder) =
            (tidegate(dialect, "").await, Backend::saying("hello"), TempDir::new().unwrap());
        let port = unclaimed_port();
        let recipe =
            aimed_at(&tidegate, file, &[("8080", port), ("3000", backend.address().port())]);
        std::fs::write(folder.path().join("recipe.yaml"), adapt(recipe)).unwrap();

        let command = command.replace("PORT", &port.to_string());
        let (program, arguments) = command.split_once(' ').unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new(program);
        command
            .args(arguments.split(' '))
            .current_dir(&folder)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        command.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path())));
        let process =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));

        let mut proxy =
            Self { url: format!("http://127.0.0.1:{port}"), backend, tidegate, process, folder };
        until("the proxy to serve", async || {
            assert_eq!(proxy.process.try_wait().unwrap(), None, "the proxy exited");
            client().get(&proxy.url).send().await.is_ok_and(|response| response.status() == 200)
        })
        .await;
        proxy
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- the proxy's log ---\n{}",
                std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}
