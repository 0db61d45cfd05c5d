//! The CPU time and memory of this process and all that it has started.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// A process that ends, such as a vacuum, goes uncounted for up to this long.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Use {
    pub cpu_ms: u64,
    /// Of its largest process, since PostgreSQL's share most of theirs.
    pub peak_bytes: u64,
}

struct Seen {
    system: System,
    /// Those that have ended too.
    processes: HashMap<Pid, (String, Use)>,
}

pub struct Processes(Arc<Mutex<Seen>>);

impl Processes {
    pub fn watch() -> anyhow::Result<Self> {
        let seen = Arc::new(Mutex::new(Seen { system: System::new()?, processes: HashMap::new() }));
        let watched = Arc::downgrade(&seen);
        std::thread::spawn(move || {
            while watched.upgrade().map(|seen| seen.lock().look()).is_some() {
                std::thread::sleep(LOOK_INTERVAL);
            }
        });
        Ok(Self(seen))
    }

    /// By server or role.
    pub fn now(&self) -> BTreeMap<String, Use> {
        self.0.lock().look();
        self.last_seen()
    }

    pub fn last_seen(&self) -> BTreeMap<String, Use> {
        let mut uses = BTreeMap::<_, Use>::new();
        for (label, own) in self.0.lock().processes.values() {
            let all = uses.entry(label.clone()).or_default();
            *all = Use { cpu_ms: all.cpu_ms + own.cpu_ms, peak_bytes: all.peak_bytes.max(own.peak_bytes) };
        }
        uses
    }
}

impl Seen {
    fn look(&mut self) {
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            wanted.with_cmd(UpdateKind::OnlyIfNotSet),
        );
        for (pid, process) in self.system.processes() {
            if let Some(label) = label(&self.system, process) {
                let (_, used) = self.processes.entry(*pid).or_insert((label, Use::default()));
                *used =
                    Use { cpu_ms: process.accumulated_cpu_time(), peak_bytes: used.peak_bytes.max(process.memory()) };
            }
        }
    }
}

/// `None` for a process that is not ours.
fn label(system: &System, process: &Process) -> Option<String> {
    let us = Pid::from_u32(std::process::id());
    let words = || process.cmd().iter().filter_map(|word| word.to_str());
    match process.parent() {
        _ if process.pid() == us => Some("loadtest".into()),
        Some(parent) if parent != us => label(system, system.process(parent)?),
        None => None,
        _ if process.name() == "postgres" => Some("postgresql".into()),
        _ if words().any(|word| word == "kafka.Kafka") => Some("kafka".into()),
        _ if process.name() == "java" => Some("connect".into()),
        _ => words().skip_while(|&word| word != "role").nth(1).map(String::from),
    }
}
