//! A running `wayfold`, and waiting for things to happen.

use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

/// Only turns a hang into a failure. No test measures time.
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            Ok(found) => return found,
            Err(instead) => assert!(Instant::now() < deadline, "never saw {what}: {instead:.2000}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub fn wayfold(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wayfold"));
    command.args(arguments);
    command
}

/// What it printed if it succeeded, and otherwise its error.
pub fn finish(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        Self { child: command.stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub async fn end(mut self, signal: Signal) -> ExitStatus {
        self.end_in_place(signal).await
    }

    pub async fn end_in_place(&mut self, signal: Signal) -> ExitStatus {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(signal);
        }
        eventually("the process end", async || self.child.try_wait().unwrap().ok_or(self.output())).await
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    /// The first line with these words.
    pub async fn says(&self, words: &str) -> String {
        eventually(words, async || {
            self.output().lines().find(|line| line.contains(words)).map(Into::into).ok_or(self.output())
        })
        .await
    }

    pub async fn url(&self, announcement: &str) -> String {
        format!("http://{}", self.says(announcement).await.rsplit_once("address=").unwrap().1)
    }

    /// A route of its `ops` listener.
    pub async fn ops(&self, route: &str) -> (u16, String) {
        let response = crate::world::client().get(self.url("metrics and health").await + route).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn readiness_becomes(&self, status: u16, words: &str) {
        eventually("the readiness change", async || match self.ops("/readyz").await {
            (found, body) if found == status && body.contains(words) => Ok(()),
            other => Err(format!("{other:?}")),
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        if std::thread::panicking() {
            eprintln!("--- process {} printed:\n{}", self.id(), self.output());
        }
    }
}
