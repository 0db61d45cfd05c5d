//! A server as a child process that does not outlive us.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Recovery after a crash can take this long on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(180);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Signals {
    /// Asks for an orderly stop.
    pub stop: Signal,
    /// Ends it and its own children at once.
    pub crash: Signal,
}

impl Signals {
    pub const USUAL: Self = Self { stop: Signal::SIGTERM, crash: Signal::SIGKILL };
}

pub struct Child {
    pid: Pid,
    signals: Signals,
    /// Spawned the process and waits for it. Linux sends the death signal when that thread ends.
    parent: JoinHandle<()>,
    log: PathBuf,
}

impl Child {
    /// Returns once the process has written `ready` to its log.
    pub fn start(mut command: Command, signals: Signals, log: &Path, ready: &str) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        if log.exists() {
            fs::rename(log, log.with_extension("previous.log"))?;
        }
        let output = File::create(log)?;
        // Its own group keeps Ctrl-C from reaching it before the roles have finished their work.
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        #[cfg(target_os = "linux")]
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(nix::sys::prctl::set_pdeathsig(signals.crash)?));
        }
        let (spawned, outcome) = mpsc::channel();
        let parent = thread::spawn(move || match command.spawn() {
            Ok(mut process) => drop((spawned.send(Ok(process.id())), process.wait())),
            Err(error) => drop(spawned.send(Err(error))),
        });
        let pid = outcome.recv()?.with_context(|| format!("cannot run {program}"))?;
        let child = Self { pid: Pid::from_raw(pid as i32), signals, parent, log: log.into() };

        let deadline = Instant::now() + START_TIMEOUT;
        while !child.logged().contains(ready) {
            if !child.is_running() || Instant::now() > deadline {
                bail!("it did not start. {}", child.log_tail());
            }
            thread::sleep(POLL);
        }
        Ok(child)
    }

    pub fn id(&self) -> i32 {
        self.pid.as_raw()
    }

    pub fn is_running(&self) -> bool {
        !self.parent.is_finished()
    }

    pub fn crash(self) {
        self.end(self.signals.crash);
    }

    /// Returns whether it was sent.
    pub fn signal(&self, signal: Signal) -> bool {
        self.is_running() && kill(self.pid, signal).is_ok()
    }

    fn end(&self, signal: Signal) {
        if self.signal(signal) {
            let deadline = Instant::now() + STOP_TIMEOUT;
            while self.is_running() && Instant::now() < deadline {
                thread::sleep(POLL);
            }
        }
    }

    pub fn logged(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let logged = self.logged();
        let lines: Vec<_> = logged.lines().filter(|line| !line.starts_with('\t')).collect();
        format!("{} ends with:\n{}", self.log.display(), lines[lines.len().saturating_sub(12)..].join("\n"))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end(self.signals.stop);
        self.end(self.signals.crash);
    }
}

/// Runs a command to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program} ({})", crate::INSTALL_HINT))?;
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    ensure!(output.status.success(), "{program} failed ({}):\n{}", output.status, printed.trim_end());
    Ok(printed.into_owned())
}
