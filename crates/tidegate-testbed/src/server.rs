use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    process::{Child, Command, Stdio},
};

use redis::{Connection, FromRedisValue, InfoDict, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{PATIENCE, wait_until};

/// One server process.
pub struct Server {
    program: &'static str,
    port: u16,
    spare_port: u16,
    tls_port: u16,
    folder: TempDir,
    process: Child,
}

impl Server {
    /// A standalone Redis that saves nothing.
    pub fn start() -> Self {
        Self::with("")
    }

    /// The same, of Valkey.
    pub fn start_valkey() -> Self {
        Self::launch("valkey-server", "")
    }

    /// A Redis with more lines of configuration, in which `SPARE_PORT` and `TLS_PORT` stand for free ports.
    pub fn with(configuration: &str) -> Self {
        Self::launch("redis-server", configuration)
    }

    pub(crate) fn launch(program: &'static str, configuration: &str) -> Self {
        // Another process may take a port between our finding it free and the server's binding it.
        let mut log = String::new();
        for _ in 0..5 {
            let folder = TempDir::new().expect("a temporary folder can be made");
            let [port, spare_port, tls_port] = free_ports();
            let more = configuration.replace("SPARE_PORT", &spare_port.to_string());
            let more = more.replace("TLS_PORT", &tls_port.to_string());
            let text = format!("bind 127.0.0.1\nport {port}\nlogfile log\nsave \"\"\n{more}\n");
            fs::write(folder.path().join("server.conf"), text).expect("the folder is writable");
            let process = spawn(program, &folder);
            let mut server = Self { program, port, spare_port, tls_port, folder, process };
            if server.comes_up() {
                return server;
            }
            log = fs::read_to_string(server.folder.path().join("log")).unwrap_or_default();
        }
        panic!("{program} does not start:\n{log}");
    }

    fn comes_up(&mut self) -> bool {
        let mut has_exited = false;
        wait_until("the server answers", || {
            has_exited = self.process.try_wait().is_ok_and(|status| status.is_some());
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            has_exited || log.contains("Ready to accept") || log.contains("+monitor")
        });
        !has_exited
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// What `TLS_PORT` stood for.
    pub fn tls_port(&self) -> u16 {
        self.tls_port
    }

    /// What `SPARE_PORT` stood for.
    pub(crate) fn spare_port(&self) -> u16 {
        self.spare_port
    }

    /// Its address for a policy.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// A policy's whole `store` line, with a data folder that goes when the server does.
    pub fn store(&self) -> String {
        let folder = self.folder.path().join("tidegate-data");
        format!("store: {{redis: '{}', timeout: 20s, path: {folder:?}}}", self.url())
    }

    /// A new connection as the default user.
    ///
    /// # Errors
    /// The server is not running.
    pub fn connect(&self) -> RedisResult<Connection> {
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE)).map(|()| connection)
    }

    /// Runs a command, whose words are separated by spaces.
    ///
    /// # Errors
    /// The server is not running, or refuses.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    /// Runs a command that must succeed.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// A field of `INFO`.
    pub fn info(&self, field: &str) -> String {
        self.run::<InfoDict>("INFO everything").get(field).unwrap_or_default()
    }

    /// How often a script has been called by its hash.
    pub fn script_calls(&self) -> u64 {
        let statistics = self.info("cmdstat_evalsha");
        statistics.split(['=', ',']).nth(1).and_then(|calls| calls.parse().ok()).unwrap_or(0)
    }

    /// Stops the process with SIGSTOP. Its sockets stay open, and it answers nothing.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Ends the process with SIGKILL.
    pub fn kill(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }

    /// Kills the process if it runs, and starts another on the same port and folder.
    pub fn restart(&mut self) {
        self.kill();
        wait_until("the port is free again", || {
            let _ = fs::remove_file(self.folder.path().join("log"));
            self.process = spawn(self.program, &self.folder);
            self.comes_up()
        });
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("the process is our child");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(program: &str, folder: &TempDir) -> Child {
    (Command::new(program).arg(folder.path().join("server.conf")))
        .current_dir(folder.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap_or_else(|error| {
            panic!("cannot run {program}, which scripts/test installs: {error}")
        })
}

fn free_ports() -> [u16; 3] {
    let bind = |()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port is free");
    [(); 3].map(bind).each_ref().map(|it| it.local_addr().expect("it is bound").port())
}
